"""A small software renderer and the countryside, towers and foreign objects that it draws."""
