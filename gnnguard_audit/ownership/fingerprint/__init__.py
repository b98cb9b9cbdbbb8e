"""GNNGuard's learned fingerprint and its Univerifier."""
