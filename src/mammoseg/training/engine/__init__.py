"""The training loop: devices, processes, checkpoints and signal handling."""
