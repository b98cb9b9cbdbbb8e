"""Running the owner's training again, and observing what it does."""
