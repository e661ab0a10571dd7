"""Recipes: validated distributions of effects, and drawing values from them."""
