"""Notes which frames each run's raw files hold, and checks that every frame is in exactly one run.

    run_frames.py note LEDGER RUN_DIRECTORY     as `runs.on_close`, for scripts/soak-runs
    run_frames.py check LEDGER RUNS CODA_RUNS FRAMES

The frame numbers are read from the EVIO files, with none of readout's code.
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

AGGREGATED_FRAME = 0xFF60
PRESTART = 0xFFD1
# The command fails this many times for each run whose number is a multiple of FAILING_PERIOD.
FAILURES = 2
FAILING_PERIOD = 5


def events(path: Path) -> Iterator[tuple[int, ...]]:
    """The first words, up to six, of each event in a big-endian EVIO 6 file."""
    data = path.read_bytes()
    header_words, _, index_bytes, _, user_bytes = struct.unpack_from(">5I", data, 8)
    record = 4 * header_words + index_bytes + user_bytes
    while record < len(data):
        words, _, header_words, count, index_bytes, _, user_bytes = struct.unpack_from(">7I", data, record)
        event = record + 4 * header_words + index_bytes + user_bytes
        for _ in range(count):
            length = 1 + struct.unpack_from(">I", data, event)[0]
            yield struct.unpack_from(f">{min(length, 6)}I", data, event)
            event += 4 * length
        record += 4 * words


def note(ledger: Path, run: Path) -> None:
    attempts = ledger / f"{run.name}.attempts"
    with attempts.open("a") as file:
        file.write(".")
    if int(run.name.removeprefix("run-")) % FAILING_PERIOD == 0 and attempts.stat().st_size <= FAILURES:
        sys.exit("this attempt is meant to fail")
    coda_run = None
    ranges: list[list[int]] = []
    for event in (event for path in sorted(run.glob("raw-*.evio")) for event in events(path)):
        if event[1] >> 16 == PRESTART:
            coda_run = event[3]
        elif event[1] >> 16 == AGGREGATED_FRAME:
            if not ranges or ranges[-1][1] != event[5]:
                ranges.append([event[5], event[5]])
            ranges[-1][1] += 1
    manifest = json.loads((run / "manifest.json").read_text())
    entry = {"coda_run": coda_run, "ranges": ranges, "lacks": manifest["completeness"]["missing"]}
    (ledger / f"{run.name}.json").write_text(json.dumps(entry))


def check(ledger: Path, runs: int, coda_runs: int, frames: int) -> None:
    reached = dict.fromkeys(range(1, coda_runs + 1), 0)
    for number in range(1, runs + 1):
        entry = json.loads((ledger / f"run-{number:06}.json").read_text())
        attempts = (ledger / f"run-{number:06}.attempts").stat().st_size
        assert attempts == 1 + FAILURES * (number % FAILING_PERIOD == 0), f"run {number}: {attempts} attempts"
        assert entry["ranges"] and not entry["lacks"], f"run {number}: {entry}"
        for first, end in entry["ranges"]:
            due = reached[entry["coda_run"]]
            assert first == due, f"run {number} has frame {first} where {due} is due"
            reached[entry["coda_run"]] = end
    assert set(reached.values()) == {frames}, f"each CODA run had {frames} frames, but these are {reached}"
    print(f"each of {coda_runs * frames} frames is in exactly one of {runs} runs")


if __name__ == "__main__":
    if sys.argv[1] == "note":
        note(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        check(Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
