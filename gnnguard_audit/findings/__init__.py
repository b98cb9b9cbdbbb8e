"""Frozen result records. They import neither torch nor pydantic, and hold no secret."""
