"""Metrics and confidence intervals on NumPy arrays."""
