"""Whether a target has forgotten the items that it was asked to forget."""
