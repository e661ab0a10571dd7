"""Errors that a user can act on. The command line prints each as one line."""


class AdvsynthError(Exception):
    """Base of every error that advsynth raises on purpose."""


class InputError(AdvsynthError, ValueError):
    """An option, value or file cannot be used as given."""


class OutputError(AdvsynthError):
    """The output folder cannot be written: it is foreign, in use, full, or holds another run."""


class ModelUnavailableError(AdvsynthError):
    """A model's weights cannot be had. The message names the ways out."""


class MissingExtraError(AdvsynthError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(extra, purpose)

    def __str__(self) -> str:
        extra, purpose = self.args
        return f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in the advsynth checkout"
