"""The model boundary: queries in, answers out."""
