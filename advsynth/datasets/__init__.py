"""Datasets and image files, in and out. Knows no weather."""
