"""The errors that a user can cause. Each message is one line that names the remedy."""


class BentwoodError(Exception):
    """Base of every error that a user can cause."""


class InputError(BentwoodError, ValueError):
    """A prompt, an option or a file is not usable as given."""


class UnsupportedError(BentwoodError):
    """This model, or this way of calling it, cannot be steered."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
