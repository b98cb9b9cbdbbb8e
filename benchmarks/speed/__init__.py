"""The product beside plain PyG on the same work: `python -m benchmarks.speed`."""
