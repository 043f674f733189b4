"""Reads a run's manifest."""

import json
from pathlib import Path
from typing import Any

from .._errors import RunError

MANIFEST = "manifest.json"
_VERSION = 1


def read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    if not path.is_file():
        raise RunError(_why_no_run(directory))
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RunError(f"cannot read {path}: {error}") from error
    if not isinstance(manifest, dict) or not {"version", "run", "state"} <= manifest.keys():
        raise RunError(f"{path} is not the manifest of a run")
    if manifest["version"] != _VERSION:
        raise RunError(
            f"{path} has version {manifest['version']}, and this package reads version {_VERSION}. "
            "Use the package of the release that wrote the run"
        )
    if not all(map(_is_file_entry, manifest.get("files") or [])):
        raise RunError(f"the list of files in {path} is damaged")
    return manifest


def _is_file_entry(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(key), str) for key in ["name", "role"])
        and all(isinstance(entry.get(key), int) for key in ["bytes", "crc32", "items"])
    )


def runs_in(directory: Path) -> list[Path]:
    """The directories of the runs in `directory`, oldest first."""
    runs = [manifest.parent for manifest in directory.glob(f"run-*/{MANIFEST}")]
    return sorted(runs, key=lambda run: (len(run.name), run.name))


def _why_no_run(directory: Path) -> str:
    if not directory.exists():
        return f"there is no run at {directory}: it does not exist"
    if not directory.is_dir():
        return f"{directory} is a file. Name the run's directory, such as runs/run-000042"
    if runs := runs_in(directory):
        return f"{directory} holds runs, and is not one. Name one of them, such as {runs[-1]}"
    return f"{directory} is not a run: it has no {MANIFEST}"
