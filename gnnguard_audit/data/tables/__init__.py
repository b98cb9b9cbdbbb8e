"""Graphs from CSV and Parquet tables."""
