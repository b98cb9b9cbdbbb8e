"""What an audit leaves for others to check: manifests, signatures and the confidential bundle."""
