"""Adaptation of a model to one site's reads: its weights, its operating point and its grade thresholds."""
