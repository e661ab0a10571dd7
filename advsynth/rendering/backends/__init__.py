"""The two back ends. Each implements `fields.Backend` and runs `formulas` over pixels; neither holds any physics."""
