"""False accusations where the declared recipe is not quite the one that made the target."""
