"""Collecting readers' grades, and matching them to studies."""
