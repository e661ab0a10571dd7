"""Dataset runs: plan, run, resume and verify, on this machine or on a cluster."""

from advsynth.synthesis.checking import Verdict, verify
from advsynth.synthesis.forecasting import Forecast, forecast
from advsynth.synthesis.options import Options
from advsynth.synthesis.replaying import Replay, rerender
from advsynth.synthesis.run import Result, generate

__all__ = ["Forecast", "Options", "Replay", "Result", "Verdict", "forecast", "generate", "rerender", "verify"]
