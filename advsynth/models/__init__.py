"""Networks, losses and their weights."""
