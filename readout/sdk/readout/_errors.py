"""The package's errors and warnings."""

from collections.abc import Collection
from difflib import get_close_matches

_MAX_LISTED = 40


class RunError(Exception):
    """A run, or one of its files, cannot be read."""


class NotInRun(RunError, LookupError):
    """The run has no table, histogram, column, spectrum or part of that name."""


class PartsDiffer(RunError):
    """The parts of a table or a histogram cannot be joined."""


class RunWarning(UserWarning):
    """What is being read lacks some of the run's data."""


class MissingExtra(ImportError):
    """A library is not installed. The message has the command that installs it."""


class UsageError(Exception):
    """The command line is wrong, and nothing was started."""


def not_in_run(owner: str, kind: str, name: str, names: Collection[str]) -> NotInRun:
    """The error for a name that `owner` lacks. It lists the names that it has."""
    listed = ", ".join(list(names)[:_MAX_LISTED]) or "none"
    if len(names) > _MAX_LISTED:
        listed += f" and {len(names) - _MAX_LISTED} more"
    hint = "".join(f" Did you mean `{near}`?" for near in get_close_matches(str(name), names, n=1))
    return NotInRun(f"{owner} has no {kind} `{name}`. It has: {listed}.{hint}")
