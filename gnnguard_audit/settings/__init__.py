"""What users can set, as frozen records that import neither torch nor pydantic.

The spec validates these same records: `metadata` holds each field's bounds.
"""
