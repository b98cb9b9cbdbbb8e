"""The students, altered copies and independent models that the audit trains itself."""
