"""The GNNGuard paper: Table 1, its baselines, its ablations and its tests of generalisation."""
