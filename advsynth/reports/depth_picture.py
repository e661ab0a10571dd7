from advsynth.reports.sheet import depth_picture

__all__ = ["depth_picture"]
