# Named as its entry point is, so it loads once whether or not the package is installed.
pytest_plugins = ["gnnguard_audit.plugin"]
