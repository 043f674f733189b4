"""Serves a Measurement Set to the engine `ms-source`, which runs this module.

Its argument is the JSON of a `Selection`, with a `version`. It answers with a line that describes the set.
Each line of its input then has the arguments of `MeasurementSet.read`. It answers with a line of counts, and
the blocks of samples that this line lists. The lines are JSON. In place of any answer it may give
`{"error": TEXT}`, and exit.
"""

import json
import os
import signal
import sys
from collections.abc import Iterable
from typing import Any, BinaryIO

from .._errors import MissingExtra
from .._extras import require

_PROTOCOL_VERSION = 2


def _answer(out: BinaryIO, line: dict[str, Any], data: Iterable[memoryview] = ()) -> None:
    out.write(json.dumps(line).encode() + b"\n")
    out.writelines(data)
    out.flush()


def _serve(request: dict[str, Any], out: BinaryIO) -> None:
    if request.pop("version") != _PROTOCOL_VERSION:
        raise RuntimeError("the Python package `readout` is of another release than the program")
    require("A Measurement Set", "ms")
    from .reader import MeasurementSet, Selection

    measurement_set = MeasurementSet(Selection(**request))
    _answer(out, measurement_set.describe())
    for line in sys.stdin:
        counts, arrays = measurement_set.read(**json.loads(line))
        _answer(out, counts, (array.data for array in arrays))


def main() -> None:
    # The engine decides when to stop, and then closes the input.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with open(os.dup(1), "wb") as out:
        # Whatever casacore prints must not get among the answers.
        os.dup2(2, 1)
        try:
            _serve(json.loads(sys.argv[1]), out)
        except (MissingExtra, RuntimeError, LookupError) as error:
            _answer(out, {"error": str(error)})


if __name__ == "__main__":
    main()
