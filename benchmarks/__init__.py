"""Measurements of the product, and code that only reproduces a paper."""
