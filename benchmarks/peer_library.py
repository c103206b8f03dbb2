"""Imports MONAI, which the benchmarks use as a baseline."""

import importlib

import torch

# MONAI 1.6 applies `torch.jit.interface`, which PyTorch has removed, to a class that the benchmarks do not use.
vars(torch.jit).setdefault("interface", lambda decorated: decorated)
monai = importlib.import_module("monai")
