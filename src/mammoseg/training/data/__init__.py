"""Training data: the cache of preprocessed images, patch sampling and augmentation."""
