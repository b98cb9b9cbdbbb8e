"""Reference models: the jobs that make them, the cache that keeps them and the workers that run them."""
