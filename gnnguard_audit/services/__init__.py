"""Suspects that somebody else runs: behind a function, or by an exchange of files."""
