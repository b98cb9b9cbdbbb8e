"""How findings of format 1 follow from their bundles. It serves stored evidence, so none of it may change.

It shares no code with today's audit, and writes no sentence.
"""
