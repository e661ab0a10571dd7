"""Scores of detectors, and sweeps over weather."""
