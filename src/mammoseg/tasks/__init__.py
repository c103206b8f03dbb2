"""The tasks: mass, BAC and density. Each is one object in `registry`, and `measurement` runs any of them."""

TASK_NAMES = ("mass", "bac", "density")
"""The keys of `registry.TASKS`, for the command line, which must show its help without importing NumPy."""
