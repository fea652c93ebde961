"""Failures that a user can act on. Each carries its exit status."""


class TfkitError(Exception):
    exit_status = 1


class UsageError(TfkitError):
    """The request cannot be right, whatever the files hold."""

    exit_status = 2


class InputError(TfkitError):
    """One input cannot be done."""

    path: str | None = None
    """Set by whoever knows which file it was."""

    def __str__(self) -> str:
        return f"{self.path}: {self.args[0]}" if self.path else self.args[0]


class ModelError(TfkitError):
    """A model cannot be found, loaded or run."""


def cause(error: BaseException) -> str:
    """One line on why something failed, without a library's repetition of the path."""
    if isinstance(error, InputError):
        return error.args[0]
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())
