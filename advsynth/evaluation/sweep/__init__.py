"""The parts of `stress`, in its order: levels, trials, curves, verdicts and failures."""
