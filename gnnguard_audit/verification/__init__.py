"""`gnnguard verify`: checking a report against its manifest, its bundle and retrained twins."""
