"""Loops for the CPU, compiled by Numba, where torch would gather, copy and scatter.

Each gives what the torch form of its `Graph` operation gives, up to rounding. Tensors may carry a leading
axis of models, which share one graph. Indices are not checked here.
"""
