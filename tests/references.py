"""MONAI, as an independent reference."""

import importlib

import torch

# MONAI 1.6 decorates a class that we never use with this, which PyTorch has removed.
vars(torch.jit).setdefault("interface", lambda decorated: decorated)
monai = importlib.import_module("monai")
