"""Reads from a run's journal the settings that each actor has had, and the order of the files."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

JOURNAL = "journal.jsonl"

Settings = dict[str, Any]


class Journal:
    def __init__(self, directory: Path, first_graph: Settings | None) -> None:
        self.settings: dict[str, list[Settings]] = defaultdict(list)
        """Each actor's settings, in order. An actor that is restarted on request has them twice."""
        self.closed_files: list[str] = []
        self._add_graph(first_graph or {}, [])
        for entry in _entries(directory / JOURNAL):
            if entry.get("entry") == "change":
                self._add_graph(entry.get("settings") or {}, entry.get("renewed") or [])
            elif entry.get("entry") == "file":
                self.closed_files.append(entry.get("name", ""))

    def _add_graph(self, graph: Settings, renewed: list[str]) -> None:
        for actor, settings in graph.get("actors", {}).items():
            if self.settings[actor][-1:] != [settings] or actor in renewed:
                self.settings[actor].append(settings)


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    """Skips any line that a crash has left unfinished."""
    if not path.is_file():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if isinstance(entry, dict):
                yield entry
