"""The exception types of vacform."""


class VacformError(ValueError):
    """An error that a user can cause and correct. The message names the cause."""


class OutputError(OSError, VacformError):
    """An output cannot be written, as on a full or read-only disk. `filename` is the user's path."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


def create_missing_extra_error(need: str, extra: str, error: Exception, alternative: str = "") -> VacformError:
    """Return the error for a failed optional import. `need` reads like "training needs torch"."""
    return VacformError(
        f"{need} ({error}): install vacform's '{extra}' extra, with `pip install '.[{extra}]'` in its source directory"
        + (f", or {alternative}" if alternative else "")
    )
