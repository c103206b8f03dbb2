"""Simulated calcified arteries and their mimics, added to real tissue. This package needs no PyTorch."""
