"""Owners' models and their thieves, in plain PyTorch Geometric, with one module for each kind of data.

Each has `TASK`, `load()`, `build()`, `train(model, data)`, `THEFTS` and `HONEST`. Only `load` fixes a seed,
and everything else draws from torch's global generator. Trained models are left in evaluation mode.
"""
