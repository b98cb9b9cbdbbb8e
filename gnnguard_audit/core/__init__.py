"""The types and helpers that all the other folders share. It imports nothing else of this package."""
