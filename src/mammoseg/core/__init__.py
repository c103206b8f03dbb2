"""Errors, file system access, types and other utilities that depend on no other package."""
