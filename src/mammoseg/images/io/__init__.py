"""Reading images and masks from files, archives and arrays."""
