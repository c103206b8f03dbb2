"""Training, export and comparisons. Needs the `train` extra."""
