"""PyTorch files: weights, checkpoints and whole modules."""
