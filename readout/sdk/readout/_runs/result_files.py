"""Lists the files of a run's tables and histograms, and checks them against the manifest."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import RunError
from .journal import Journal

HISTOGRAM_HEADING = "spectrum,low,high,count"
HISTOGRAM_ENGINES = {"histogram", "hit-histogram"}

_NAME = re.compile(r"(?P<actor>[\w-]{1,64})(\.triggers)?(\.(?P<number>\d+))?\.(csv|parquet)", re.ASCII)


@dataclass
class ResultFile:
    """One part of an actor's table or histogram."""

    path: Path
    number: int
    """1 for `ACTOR.csv`, 2 for `ACTOR.2.csv` and so on."""
    entry: dict[str, Any] | None
    """The manifest's entry. It is None if the run is open, and the file may then be unfinished."""
    needs_check: bool

    def check(self) -> None:
        """Raises `RunError` if the file is missing, or is not as the manifest describes it."""
        if not self.path.is_file():
            raise RunError(f"{self.path} is missing. `readout replay` makes a run's tables again")
        if self.entry is None or not self.needs_check:
            return
        size = self.path.stat().st_size
        if size != self.entry["bytes"]:
            raise self._changed(f"it has {size} bytes, and should have {self.entry['bytes']}")
        checksum = 0
        with self.path.open("rb") as file:
            while piece := file.read(1 << 20):
                checksum = zlib.crc32(piece, checksum)
        if checksum != self.entry["crc32"]:
            raise self._changed("its checksum is wrong")
        self.needs_check = False

    def _changed(self, how: str) -> RunError:
        return RunError(
            f"{self.path} has changed since it was written: {how}. `readout replay` makes a run's tables "
            "again, and open_run(..., check=False) reads this one as it is"
        )


FilesByActor = dict[str, list[ResultFile]]


def list_results(
    directory: Path, manifest: dict[str, Any], journal: Journal, check: bool
) -> tuple[FilesByActor, FilesByActor]:
    """The files of the tables and those of the histograms, each in the order in which they were written."""
    entries: dict[str, dict[str, Any] | None]
    if manifest["state"] == "open":
        entries = {
            path.name: None for path in directory.iterdir() if path.name.split(".")[0] in journal.settings
        }
    else:
        entries = {entry["name"]: entry for entry in manifest.get("files") or [] if entry["role"] == "table"}
    files = [
        (name["actor"], ResultFile(directory / name[0], int(name["number"] or 1), entries[name[0]], check))
        for name in map(_NAME.fullmatch, entries)
        if name
    ]
    # The numbers alone do not give the order, since CSV and Parquet files are numbered apart.
    places = {name: place for place, name in enumerate(journal.closed_files)}
    files.sort(key=lambda item: (item[0], places.get(item[1].path.name, len(places)), item[1].number))

    tables: FilesByActor = defaultdict(list)
    histograms: FilesByActor = defaultdict(list)
    for actor, file in files:
        engines = {settings.get("engine") for settings in journal.settings.get(actor, [])}
        (histograms if _is_histogram(file.path, engines) else tables)[actor].append(file)
    return dict(tables), dict(histograms)


def _is_histogram(path: Path, engines: set[Any]) -> bool:
    if engines and engines <= HISTOGRAM_ENGINES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HISTOGRAM_HEADING)) == HISTOGRAM_HEADING.encode()
