"""The panel: power and false accusations over many thefts and honest models, for all four tasks."""
