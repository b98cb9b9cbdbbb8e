"""Findings as pages and JSON. Nothing here computes or decides."""
