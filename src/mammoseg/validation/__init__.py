"""Validation of results against radiologists' reads."""
