"""Was this suspect taken from the target? GNNGuard fingerprints, the line-up and the verdict."""
