"""A module that a function in memory imports only when it runs."""

RATE = 0.1
