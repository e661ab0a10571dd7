"""Planning, running and resuming the writing of a dataset."""
