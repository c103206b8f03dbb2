"""Fetching a cohort's mammograms from an archive, with C-FIND and then C-GET or C-MOVE."""
