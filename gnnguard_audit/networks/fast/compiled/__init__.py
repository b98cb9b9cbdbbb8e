"""Loops for one model on the CPU, compiled by Numba, where torch would gather, copy and scatter.

Each gives what the torch form of its operation gives, up to rounding. Indices are not checked here.
"""
