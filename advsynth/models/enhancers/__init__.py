"""Networks and priors that restore an image. Each maps (B, 3, H, W) RGB in 0..1, of any size, to the same."""
