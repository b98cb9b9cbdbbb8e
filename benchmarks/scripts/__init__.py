"""Training scripts that are audited as they are."""
