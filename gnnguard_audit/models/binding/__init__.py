"""Which tensor each input of a model gets, and which of its outputs is the answer."""
