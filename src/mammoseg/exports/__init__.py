"""Exports of results: pseudonymised tables, and masks for other tools."""
