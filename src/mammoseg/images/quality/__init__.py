"""Quality control: whether an image shows one breast, and its polarity and orientation."""
