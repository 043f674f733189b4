"""Runs `readout`, `hw-sim` and the package's commands for the tests."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("READOUT_BINARIES", CHECKOUT / "target/debug"))
MODULE = [sys.executable, "-m", "readout"]

# This only ends a test that hangs.
PATIENCE_S = 60


def program(name):
    if not (BINARIES / name).exists():
        pytest.skip(f"needs {name} in {BINARIES}; READOUT_BINARIES names another directory")
    return BINARIES / name


def run(directory, *command, code=0, **options):
    result = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        **options,
    )
    assert result.returncode == code, result.stderr
    return result


def eventually(look):
    """Returns the first result of `look` that is true."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Process:
    def __init__(self, directory, command, environment):
        self._log = directory / f"{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.child = subprocess.Popen(
                list(map(str, command)), cwd=directory, stdout=log, stderr=log, env=os.environ | environment
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        def look():
            has_ended = self.child.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_ended, self.log
            return found

        return eventually(look)

    def stop(self, number=signal.SIGTERM):
        self.child.send_signal(number)
        return self.child.wait(PATIENCE_S)


class Appliance:
    """`readout run` on a live graph. The graph's source is `vtp`, with one link."""

    def __init__(self, start, directory, graph, http="127.0.0.1:0", **environment):
        self._start = start
        self.directory = directory
        source = '[actors.vtp]\nengine = "vtp-source"\nlisten = "tcp://127.0.0.1:0"\nlinks = 1\n'
        (directory / "graph.toml").write_text(f"{graph}\n{source}")
        self.process = start(program("readout"), "run", "graph.toml", "--http", http, **environment)
        self.link = self.process.wait_for(r"listening on (tcp://[\d.:]+)")[1]
        self.http = self.process.wait_for(r"the page is at http://([\d.:]+)")[1]

    def send(self, *options):
        """Starts a thin stream that lasts until it is stopped."""
        stream = ["--workload", "sparse", "--links", 1, "--seconds", 600, *options]
        return self._start(program("hw-sim"), "--to", self.link, *stream)

    def ctl(self, *words):
        return run(self.directory, program("readout"), "ctl", *words).stdout

    def status(self):
        return json.loads(self.ctl("status", "--json"))

    def wait_for_rows(self, actor, count):
        """Waits until a table has that many more rows."""

        def rows():
            return self.status()["actors"][actor]["rows"]

        wanted = rows() + count
        eventually(lambda: rows() >= wanted)

    def run_path(self, number):
        return self.directory / f"runs/run-{number:06}"

    def manifest(self, number):
        return json.loads((self.run_path(number) / "manifest.json").read_text())


class Processes:
    """Starts processes in a directory, and kills those that are left at the end."""

    def __init__(self, directory):
        self._directory = directory
        self._started = []

    def __call__(self, *command, **environment):
        self._started.append(Process(self._directory, command, environment))
        return self._started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.stop(signal.SIGKILL)
            print(process.log)
