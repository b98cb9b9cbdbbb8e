"""Data sets: their files, the generated graphs and the domains of attributes."""
