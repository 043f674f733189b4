"""A batch, as views of the shared memory. readout.h describes the layout."""

import os
from mmap import mmap
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

HEADER_WORDS = 512
MAGIC, VERSION, _BYTES, _RUN, _RUN_ENDED, _FROM_NS, _TO_NS, _HITS, _EVENTS, _EVENT_ROOM = range(10)
_WINDOW_NS, MODULES_AT, MODULES_BYTES = range(10, 13)

_ADDED_OFFSETS = 128

MISSING = np.iinfo(np.int64).min
"""A missing value in a column of integers. In a column of reals it is NaN."""

_Scalar = TypeVar("_Scalar", bound=np.generic)


class _Table:
    # With slots, a misspelt column is an error and not a new attribute.
    __slots__ = ("_count", "_header", "_memory")

    def __init__(self, memory: mmap, header: "memoryview[int]", count: int) -> None:
        self._memory = memory
        self._header = header
        self._count = count

    def __len__(self) -> int:
        return self._header[self._count]

    def _view(self, place: int, kind: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self._memory, kind, len(self), self._header[place])


class _Column(Generic[_Scalar]):
    """One column of a table, as a NumPy array. Assigning to it writes into the shared memory."""

    def __init__(self, place: int, kind: type[_Scalar], size: str = "", is_fixed: bool = False) -> None:
        self._place = place
        self._kind = np.dtype(size or kind)
        self._is_fixed = is_fixed

    def __get__(self, table: _Table, owner: object = None) -> NDArray[_Scalar]:
        if table is None:
            return self
        column = table._view(self._place, self._kind)
        column.flags.writeable = not self._is_fixed
        return column

    def __set__(self, table: _Table, value: ArrayLike) -> None:
        self.__get__(table)[:] = value


def _assign(name: str, column: NDArray[Any], value: ArrayLike) -> None:
    """Fills a column. In a column of integers, NaN becomes a missing value, and a fraction is refused."""
    values = np.asarray(value)
    if column.dtype == np.int64 and values.dtype.kind == "f":
        is_missing = np.isnan(values)
        whole = np.where(is_missing, 0, values)
        if np.any(whole != np.floor(whole)):
            raise ValueError(f'`{name}` holds integers; round the values, or declare it as "real"')
        values = np.where(is_missing, MISSING, whole.astype(np.int64))
    column[:] = values


class Hits(_Table):
    """FADC250 hits. An engine that gives hits may change `charge` and `keep`.

    They come frame by frame, and within a frame in no order of time. The members of events come event by event,
    in time order.
    """

    __slots__ = ()

    time_ns = _Column(32, np.int64, is_fixed=True)
    charge = _Column(33, np.int32)
    """Each hit's charge, from 0 to 8191."""
    roc = _Column(34, np.int32, is_fixed=True)
    port = _Column(35, np.int16, is_fixed=True)
    slot = _Column(36, np.int16, is_fixed=True)
    channel = _Column(37, np.int16, is_fixed=True)
    event = _Column(38, np.int32)
    """The row of each hit's event in this batch's events, or -1 if it has none.

    An engine that adds events may change it. An event then owns the hits that name its row.
    """
    keep = _Column(39, np.bool_)


class Events(_Table):
    """Events, in time order. An engine that gives events may change any column.

    A column that an engine has added is `events["NAME"]`.
    """

    __slots__ = ("_added",)

    def __init__(self, memory: mmap, header: "memoryview[int]", count: int) -> None:
        super().__init__(memory, header, count)
        listed = (column.split(":") for column in os.environ.get("READOUT_COLUMNS", "").split())
        self._added: dict[str, _Column[Any]] = {
            name: _Column(_ADDED_OFFSETS + index, np.int64 if kind == "integer" else np.float64)
            for index, (name, kind) in enumerate(listed)
        }

    @property
    def added_columns(self) -> list[str]:
        """The names of the added columns: those of the input, and then the actor's own `columns`."""
        return list(self._added)

    def __getitem__(self, name: str) -> NDArray[Any]:
        column = self._added.get(name, vars(Events).get(name))
        if not isinstance(column, _Column):
            raise KeyError(f"no column is named `{name}`; the input and `columns` have {self.added_columns}")
        return column.__get__(self)

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        _assign(name, self[name], value)

    start_ns = _Column(64, np.int64)
    end_ns = _Column(65, np.int64)
    charge = _Column(66, np.int64)
    hits = _Column(67, np.int32)
    flags = _Column(68, np.int32)
    energy_gev = _Column(69, np.float32)
    x = _Column(70, np.float32)
    y = _Column(71, np.float32)
    multiplicity = _Column(72, np.int32)
    state = _Column(73, np.bytes_, "S16")
    """The state can be set from a `str`. To compare it with a `str`, use `in_state`."""
    keep = _Column(74, np.bool_)

    def in_state(self, state: str) -> NDArray[np.bool_]:
        """Which events are in this state."""
        return np.asarray(self.state == state.encode())


class Batch:
    """The hits or events of one interval of time."""

    __slots__ = ("_events", "_header", "_hits")

    def __init__(self, memory: mmap, header: "memoryview[int]") -> None:
        self._header = header
        self._hits = Hits(memory, header, _HITS)
        self._events = Events(memory, header, _EVENTS)

    @property
    def hits(self) -> Hits:
        """The input hits. If the input is events, their member hits, given only with `members = true`."""
        return self._hits

    @property
    def events(self) -> Events:
        """The events that came in, or those that have been added."""
        return self._events

    @property
    def from_ns(self) -> int:
        """The start of the batch, on the crate's clock."""
        return self._header[_FROM_NS]

    @property
    def to_ns(self) -> int:
        """The end of the batch, which is the start of the next one."""
        return self._header[_TO_NS]

    @property
    def window_ns(self) -> int:
        """The actor's `window_ns`. If not 0, other batches have no hit this close to a hit of this one."""
        return self._header[_WINDOW_NS]

    @property
    def run(self) -> int:
        """Counts the runs that this process has seen, from 1."""
        return self._header[_RUN]

    @property
    def ends_run(self) -> bool:
        """Whether this is the empty batch that follows a run's last batch of data."""
        return self._header[_RUN_ENDED] != 0

    def add_events(
        self,
        start_ns: ArrayLike,
        end_ns: ArrayLike,
        hits: ArrayLike = 0,
        charge: ArrayLike = 0,
        state: ArrayLike = "none",
        **columns: ArrayLike,
    ) -> NDArray[np.intp]:
        """Adds events that start within this batch, and returns their rows.

        The engine must take hits and give events, or have `adds_events`. `columns` are values for other
        columns.
        """
        events = self._events
        first = len(events)
        room = self._header[_EVENT_ROOM]
        count = first + np.size(start_ns)
        if count > max(first, room):
            advice = 'is `gives = "events"` or `adds_events` set?'
            raise ValueError(f"this batch has room for {max(0, room - first)} new events; {advice}")
        self._header[_EVENTS] = count
        given = {"start_ns": start_ns, "end_ns": end_ns, "hits": hits, "charge": charge, "state": state}
        unmeasured = {
            "flags": 0,
            "energy_gev": np.nan,
            "x": np.nan,
            "y": np.nan,
            "multiplicity": 0,
            "keep": True,
        }
        for column, values in (given | unmeasured).items():
            getattr(events, column)[first:] = values
        for column, values in (dict.fromkeys(events.added_columns, np.nan) | columns).items():
            _assign(column, events[column][first:], values)
        return np.arange(first, count)
