"""Jobs, the cache that keeps their results, and the workers that run them."""
