"""The connection to the appliance: parameters in the environment, and a socket on standard input."""

import io
import json
import os
import socket
import sys
from collections.abc import Iterator
from mmap import mmap
from typing import Any, TypeVar, overload

from ._batch import HEADER_WORDS, MAGIC, VERSION, Batch
from ._imported_modules import ModuleList

_PREFIX = "READOUT_PARAM_"
_asked: set[str] = set()

_Value = TypeVar("_Value")


@overload
def param(name: str) -> Any: ...
@overload
def param(name: str, default: _Value) -> _Value: ...
def param(name: str, default: Any = None) -> Any:
    """One of the actor's `params`. It must have the type of `default`. With no default, it is required.

    Ask for every parameter before the loop. `batches` treats one that was not asked for as a typo, and exits.
    """
    _asked.add(name)
    text = os.environ.get(_PREFIX + name)
    if text is None:
        return sys.exit(f"`params` lacks `{name}`") if default is None else default
    value = json.loads(text)
    if type(default) is float and type(value) is int:
        return float(value)
    if default is not None and type(value) is not type(default):
        sys.exit(f"`params.{name}` is {text}, and must be of type {type(default).__name__}")
    return value


def secret(name: str) -> str:
    """One of the actor's `secrets`, which must be given. If the program prints it, the log has `[secret]`."""
    return os.environ.get("READOUT_SECRET_" + name) or sys.exit(f"`secrets` lacks `{name}`")


def batches() -> Iterator[Batch]:
    """Yields each batch in turn. Asking for the next hands the current one back to the appliance."""
    given = (name.removeprefix(_PREFIX) for name in os.environ if name.startswith(_PREFIX))
    if unknown := sorted(set(given) - _asked):
        sys.exit(f"`params` has {unknown}, and this program takes {sorted(_asked)}")
    try:
        connection = socket.socket(fileno=os.dup(0))
        _, (descriptor,), _, _ = socket.recv_fds(connection, 1, 1)
    except (OSError, ValueError):
        sys.exit(
            "this program is an engine: name it in the `command` of a `process` actor, and run the graph"
        )
    memory = mmap(descriptor, 0)
    os.close(descriptor)
    header = memoryview(memory)[: 8 * HEADER_WORDS].cast("q")
    if (header[MAGIC], header[VERSION]) != (int.from_bytes(b"readout", "little"), 1):
        sys.exit(
            f"the appliance shares batches in version {header[VERSION]}, and this module reads version 1"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)

    batch = Batch(memory, header)
    modules = ModuleList(memory, header)
    modules.update()
    with connection:
        try:
            while connection.send(b"r") and connection.recv(1):
                yield batch
                modules.update()
        except ConnectionError:
            return
