"""Evaluation of a model, or of saved predictions, against a manifest's ground truth."""
