"""What a rerun with nothing changed takes from the cache, in place of working it out again."""
