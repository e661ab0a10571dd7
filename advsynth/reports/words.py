from advsynth.reports.formatting import counted

__all__ = ["counted"]
