"""Weather inside dataloaders. Holds no formula."""
