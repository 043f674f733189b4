"""Decides whether a ROOT file may be written at a path, and puts it there only once it is whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uproot

from .._errors import UsageError
from .._runs.journal import JOURNAL
from .._runs.manifest import MANIFEST


def check_output(output: Path, run: Path) -> Path:
    """Returns the path with its symbolic links resolved. Raises `UsageError` if it may not be written."""
    path = output.resolve()
    for directory in path.parents:
        is_run = (directory / MANIFEST).exists() and (directory / JOURNAL).exists()
        if is_run or directory == run.resolve():
            raise UsageError(f"{output} lies in the recorded run {directory}. Name a file outside it")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {output}: there is no directory {path.parent}")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _is_export(path))):
        raise UsageError(f"{output} exists, and is not a file that this command wrote. Name another")
    return path


def _is_export(path: Path) -> bool:
    with path.open("rb") as stream:
        if stream.read(4) != b"root":
            return False
        try:
            with uproot.open(stream) as file:
                return MANIFEST in file.keys(recursive=False, cycle=False)
        except Exception:  # noqa: BLE001 (uproot has no one type of error for a damaged file)
            return False


@contextmanager
def replacing(path: Path) -> Iterator[uproot.WritableDirectory]:
    """Gives a new ROOT file, which takes the place of `path` if the block succeeds and is removed if not."""
    # The name does not end in `.root`, so that no pattern takes a file that `kill -9` has left behind.
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("x+b") as stream, uproot.recreate(stream) as file:
            yield file
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
