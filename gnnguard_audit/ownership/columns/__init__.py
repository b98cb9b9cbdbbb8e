"""Finding the order in which a suspect takes the feature columns, with no help from any member."""
