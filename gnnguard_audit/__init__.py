"""Ownership and privacy audits of graph neural networks."""
