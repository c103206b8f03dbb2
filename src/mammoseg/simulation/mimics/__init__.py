"""Structures that resemble arterial calcification and are not: simulated hard negatives."""
