"""Manifests, their validation, patient-wise splits and data set importers."""
