"""Cards, contact sheets and pages, drawn from records. Computes no scores."""
