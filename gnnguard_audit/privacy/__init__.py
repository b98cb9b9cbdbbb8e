"""What the target memorized, why, who can tell, and what to do about it."""
