"""A batch, as views of the shared memory. readout.h describes the layout."""

from mmap import mmap
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

HEADER_WORDS = 512
MAGIC, VERSION, _BYTES, _RUN, _RUN_ENDED, _FROM_NS, _TO_NS, _HITS, _EVENTS, _EVENT_ROOM = range(10)
_WINDOW_NS, MODULES_AT, MODULES_BYTES = range(10, 13)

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
    event = _Column(38, np.int32, is_fixed=True)
    """The row of each hit's event in this batch's events, or -1 if it has none."""
    keep = _Column(39, np.bool_)


class Events(_Table):
    """Events, in time order. An engine that gives events may change any column."""

    __slots__ = ()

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
        hits: ArrayLike,
        charge: ArrayLike,
        state: ArrayLike = "none",
    ) -> None:
        """Adds events that start within this batch, for an engine that takes hits and gives events."""
        events = self._events
        first = len(events)
        room = self._header[_EVENT_ROOM]
        count = first + np.size(start_ns)
        if count > max(first, room):
            raise ValueError(f'this batch has room for {room} new events; is `gives = "events"` set?')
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
