"""Image input, quality control and preprocessing. `loading.load_image` is the entry point."""
