"""From a spec's `[data]` table to a data set, and generated graphs for examples."""
