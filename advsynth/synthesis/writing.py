from advsynth.errors import OutputError as cannot_write  # noqa: F401
