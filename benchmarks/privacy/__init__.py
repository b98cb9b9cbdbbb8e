"""The figures of docs/privacy-figures.md: `python -m benchmarks.privacy`."""
