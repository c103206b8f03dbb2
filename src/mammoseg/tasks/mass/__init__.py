"""The mass task: detection, measurement and matching between views."""
