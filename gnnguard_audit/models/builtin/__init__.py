"""The built-in architectures: PyG's stock weights, run by faster kernels.

Each layer is written once, against the operations of `Graph`. Three kinds of graph supply them: an edge
list (for export), sparse matrices (for training and queries), and a dense, differentiable adjacency
(for fingerprints). Any tensor may carry a leading axis of models, so that a stack runs as one.

On the CPU, the loops in `compiled` stand in for some operations. A GPU and an export use torch's alone.
"""
