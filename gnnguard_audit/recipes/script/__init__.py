"""A training script as a recipe: watching one run, and running it again from other seeds or on other data."""
