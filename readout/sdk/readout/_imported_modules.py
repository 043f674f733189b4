"""Tells the appliance which of the user's own modules have been imported, so that it can fingerprint them."""

import os
import sys
import sysconfig
from mmap import mmap
from pathlib import Path
from types import ModuleType

from ._batch import MODULES_AT, MODULES_BYTES

_NOT_OWN = (Path(sysconfig.get_path("stdlib")), Path(os.path.abspath(__file__)).parent)
_INSTALLED = {"site-packages", "dist-packages", "lib-dynload"}


def _own_file(name: str, module: object) -> Path | None:
    """The module's file, or None if the module is part of Python, of an installed package or of this SDK."""
    if not issubclass(type(module), ModuleType):
        return None
    # Asking a lazy module for an attribute in the usual way would load it.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    if not isinstance(file, str):
        return None
    path = Path(os.path.abspath(file))
    is_foreign = _INSTALLED.intersection(path.parts) or any(map(path.is_relative_to, _NOT_OWN))
    return path if name == "__main__" or not is_foreign else None


class ModuleList:
    """Writes the paths of the user's imported modules into a list at the end of the shared memory."""

    def __init__(self, memory: mmap, header: "memoryview[int]") -> None:
        self._memory = memory
        self._header = header
        self._names: set[str] = set()
        self._count = 0

    def update(self) -> None:
        """Adds the modules that have been imported since the last call."""
        if len(sys.modules) == self._count or self._header[MODULES_AT] == 0:
            return
        modules = sys.modules.copy()
        self._count = len(modules)
        for name in modules.keys() - self._names:
            if path := _own_file(name, modules[name]):
                self._append(os.fsencode(path) + b"\0")
        self._names.update(modules)

    def _append(self, entry: bytes) -> None:
        start = self._header[MODULES_AT] + self._header[MODULES_BYTES]
        if start + len(entry) <= len(self._memory):
            self._memory[start : start + len(entry)] = entry
            self._header[MODULES_BYTES] += len(entry)
