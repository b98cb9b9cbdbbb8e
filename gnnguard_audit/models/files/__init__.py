"""Other people's model files: what they are, and how to run them without trusting them."""
