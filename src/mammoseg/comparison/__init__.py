"""Comparisons of losses and networks over folds and seeds. Needs the `train` extra."""
