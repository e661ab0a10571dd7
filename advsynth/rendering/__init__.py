"""render(), the pixel primitives and their two back ends. Touches no files and no models."""
