"""Comparing a suspect's weights with the target's."""
