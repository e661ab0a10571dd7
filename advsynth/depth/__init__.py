"""Depth for an image: from a model, from files or from geometry; its scale; its cache."""
