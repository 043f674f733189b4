"""A run on disk: its manifest, its tables and its histograms."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import NotInRun, RunWarning, not_in_run
from .._extras import require
from .histogram import Histogram
from .histogram_file import SavedHistogram, read_histogram
from .journal import Journal
from .manifest import read_manifest, runs_in
from .result_files import HISTOGRAM_ENGINES, ResultFile, list_results

if TYPE_CHECKING:
    import pandas

    from .table import Table


def open_run(run: str | os.PathLike[str], *, check: bool = True) -> "Run":
    """Opens the directory of a run, or of a replay. Nothing in it is changed.

    Each file is compared with the size and the checksum in the manifest when it is first read, unless `check`
    is false.
    """
    return Run(Path(run), check)


class Run:
    """What `open_run` returns. Reading a result that lacks some of the run's data gives a `RunWarning`.

    An actor whose settings change during a run continues in another file, its next *part*. Parts are counted
    from 1. By default they are read as one.
    """

    def __init__(self, path: Path, check: bool) -> None:
        self.path = path.expanduser().absolute()
        self.manifest: dict[str, Any] = read_manifest(self.path)
        """The content of `manifest.json`."""
        self._check = check
        self._journal = Journal(self.path, self.manifest.get("settings"))
        self._tables, self._histograms = list_results(self.path, self.manifest, self._journal, check)

    def __repr__(self) -> str:
        return (
            f"<Run {self.path}, {self.manifest['state']}: tables {self.tables}, histograms {self.histograms}>"
        )

    @property
    def tables(self) -> list[str]:
        """The names of the actors that have a table in the run's directory."""
        return list(self._tables)

    @property
    def histograms(self) -> list[str]:
        """The names of the actors that have saved a histogram."""
        return list(self._histograms)

    @property
    def replays(self) -> list["Run"]:
        """The run's replays, oldest first."""
        return [Run(path, self._check) for path in runs_in(self.path / "replays")]

    @property
    def title(self) -> str:
        """Such as `run 42`, or `replay 1 of run-000042`."""
        number = self.manifest["run"]
        original = self.manifest.get("replay_of")
        return f"run {number}" if original is None else f"replay {number} of {Path(original).name}"

    def parts(self, actor: str) -> list[Path]:
        """The files of an actor's table or histogram, in the order in which they were written."""
        files = self._tables.get(actor) or self._histograms.get(actor)
        if not files:
            raise not_in_run(str(self.path), "table or histogram", actor, self.tables + self.histograms)
        return [file.path for file in files]

    def columns(self, actor: str, *, part: int | None = None) -> list[str]:
        """The names of a table's columns."""
        require("reading a table", "tables")
        from .table import column_names

        return column_names(self._table_files(actor, part))

    def table(
        self, actor: str, columns: Sequence[str] | None = None, *, part: int | None = None
    ) -> "pandas.DataFrame":
        """Reads a whole table, or some of its columns.

        A missing real is NaN. Integers are exact: a column in which they may be missing has the type `Int64`.
        """
        require("reading a table", "tables")
        from .data_frame import to_data_frame

        return to_data_frame(self._open_table(actor, columns, part).read_all())

    def batches(
        self,
        actor: str,
        columns: Sequence[str] | None = None,
        *,
        rows: int = 1_000_000,
        part: int | None = None,
    ) -> Iterator["pandas.DataFrame"]:
        """Reads a table as `table` does, that many rows at a time, in bounded memory."""
        require("reading a table", "tables")
        from .data_frame import to_data_frame

        if not isinstance(rows, int) or rows < 1:
            raise ValueError(f"`rows` must be an integer of 1 or more, and is {rows!r}")
        batches = self._open_table(actor, columns, part).batches(rows)
        return (to_data_frame(batch, number * rows) for number, batch in enumerate(batches))

    def histogram(self, actor: str, spectrum: str | None = None, *, part: int | None = None) -> Histogram:
        """Reads a histogram.

        For spectra of charge, `spectrum` names a channel as `ROC-SLOT-CHANNEL`. Without it, a `histogram`
        gives the events' summed charge, and a `hit-histogram` the charge of the hits of all its channels.
        """
        saved = self._read_histogram(actor, part)
        if spectrum is None:
            return saved.main
        if spectrum not in saved.spectra:
            raise not_in_run(f"the histogram `{actor}`", "entries in a spectrum", spectrum, saved.spectra)
        return saved.spectra[spectrum]

    def spectra(self, actor: str, *, part: int | None = None) -> dict[str, Histogram]:
        """Reads each spectrum of charge that has entries. A histogram with an `x` has none."""
        return self._read_histogram(actor, part).spectra

    def _open_table(self, actor: str, columns: Sequence[str] | None, part: int | None) -> "Table":
        from .table import Table

        table = Table(actor, self._table_files(actor, part), columns)
        self._warn_if_incomplete(actor)
        return table

    def _table_files(self, actor: str, part: int | None) -> list[ResultFile]:
        if actor not in self._tables:
            raise self._not_found("table", actor, self.tables)
        files = self._tables[actor]
        _check_part(actor, part, len(files))
        return files if part is None else [files[part - 1]]

    def _read_histogram(self, actor: str, part: int | None) -> SavedHistogram:
        if actor not in self._histograms:
            raise self._not_found("histogram", actor, self.histograms)
        files = self._histograms[actor]
        _check_part(actor, part, len(files))
        saved = read_histogram(actor, files, part, self._journal.settings.get(actor, []))
        self._warn_if_incomplete(actor)
        return saved

    def _absent_results(self) -> dict[str, str]:
        """The actors whose table or histogram is not in the run's directory, each with the reason."""
        reasons = {}
        for actor, history in self._journal.settings.items():
            engine = history[-1].get("engine", "")
            is_result = engine in HISTOGRAM_ENGINES or engine.endswith("-table")
            if not is_result or actor in self._tables or actor in self._histograms:
                continue
            if path := history[-1].get("path"):
                reasons[actor] = f"`{actor}` wrote its rows to {path}, and not into the run's directory"
            elif self.manifest["state"] == "open":
                reasons[actor] = f"`{actor}` has saved nothing, since the run has not been closed"
            elif self.manifest["state"] == "interrupted":
                reasons[actor] = f"`{actor}` saved nothing, since the run was interrupted. Replay the run"
            else:
                reasons[actor] = f"`{actor}` saved nothing in this run"
        return reasons

    def _not_found(self, kind: str, actor: str, names: list[str]) -> NotInRun:
        if actor in self._tables or actor in self._histograms:
            other = "table" if actor in self._tables else "histogram"
            return NotInRun(f"`{actor}` is a {other}, and not a {kind}. Use .{other}({actor!r})")
        error = not_in_run(str(self.path), kind, actor, names)
        reason = self._absent_results().get(actor)
        return NotInRun(f"{reason}. {error}") if reason else error

    def _warn_if_incomplete(self, actor: str) -> None:
        of_run = self.manifest.get("completeness") or {}
        completeness = of_run.get("tables", {}).get(actor, of_run)
        totals = self.manifest.get("totals") or {}
        frames = totals.get("frames", {})
        if self.manifest["state"] == "open":
            why = "the run is still open, or was killed and has not been recovered"
        elif completeness.get("complete") is False:
            why = "; ".join(completeness.get("missing") or ["see `readout verify`"])
        elif self.manifest["state"] == "interrupted":
            why = "the run was interrupted"
        elif not completeness and (frames.get("lost") or frames.get("partial")):
            # The first release did not write `completeness`.
            why = f"it has {frames.get('lost')} lost and {frames.get('partial')} partial frames"
        elif not completeness and (dropped := totals.get("hits", {}).get("dropped")):
            why = f"{dropped} hits were dropped"
        else:
            return
        warnings.warn(f"`{actor}` of {self.title} is incomplete: {why}", RunWarning, stacklevel=4)


def _check_part(actor: str, part: int | None, count: int) -> None:
    if part is not None and part not in range(1, count + 1):
        raise NotInRun(f"`{actor}` has no part {part}. Its parts are numbered from 1 to {count}")
