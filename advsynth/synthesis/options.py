from advsynth.synthesis.job import Options  # noqa: F401
