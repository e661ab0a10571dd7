"""The two back ends. Each implements `fields.Primitives` and runs `formulas` over pixels; neither holds any physics."""
