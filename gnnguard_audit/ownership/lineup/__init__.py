"""The line-up test, which ranks the target or its replay among its twins."""
