"""Analysis of one image or of many, and the results directory that it writes."""
