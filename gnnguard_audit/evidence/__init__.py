"""Signed reports, the confidential bundle of recorded answers, and checking both."""
