from advsynth.reports.formatting import weather_caption

__all__ = ["weather_caption"]
