"""Users' functions: imported in isolation, hashed with all that they depend on, and sent to workers."""
