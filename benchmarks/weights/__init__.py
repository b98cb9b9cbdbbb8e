"""The weight test on honest models, and the search for a seed that two models could share."""
