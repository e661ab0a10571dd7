"""Learned stylisers, and the check that they kept each object."""
