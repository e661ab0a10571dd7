"""Training an enhancer on pairs of an adverse image and a clear one."""
