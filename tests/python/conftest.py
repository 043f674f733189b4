"""The runs that several tests read."""

import shutil
import signal

import pytest
from programs import CHECKOUT, Appliance, Processes, eventually, program, run

LIVE_GRAPH = """
[actors]
raw = { engine = "recorder", inputs = ["vtp"] }
hits = { engine = "fadc-decoder", inputs = ["vtp"] }
found = { engine = "acwec", inputs = ["hits"], min_hits = 4, window_ns = 16 }
good = { engine = "define", inputs = ["found"], columns = { first = "hits" } }
other = { engine = "define", inputs = ["found"], columns = { value = "hits" } }
events = { engine = "event-table", inputs = ["good"] }
retyped = { engine = "event-table", inputs = ["other"], format = "csv" }
size = { engine = "histogram", inputs = ["found"], x = "hits", bins = 20, max = 20 }
restarted = { engine = "histogram", inputs = ["found"], x = "hits", bins = 20, max = 20 }
"""


@pytest.fixture
def start(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture(scope="session")
def closed_run(tmp_path_factory):
    """A run of analysis.toml. The emulator's list of its hits is `truth.csv`, two directories above it."""
    directory = tmp_path_factory.mktemp("closed")
    shutil.copy(CHECKOUT / "configs/desy-map.csv", directory)
    shutil.copy(CHECKOUT / "tests/python/analysis.toml", directory)
    data = ["--scenario", "desy", "--frames", 2000, "--noise-hz", 2000, "--truth-hits", "truth.csv"]
    run(directory, program("hw-sim"), "--to", "desy.evio", *data)
    run(directory, program("readout"), "run", "analysis.toml")
    return directory / "runs/run-000001"


@pytest.fixture
def run_copy(closed_run, tmp_path):
    return shutil.copytree(closed_run, tmp_path / "run-000001")


@pytest.fixture(scope="session")
def changed_run(tmp_path_factory):
    """A run of `LIVE_GRAPH` in which each table and histogram has two parts."""
    directory = tmp_path_factory.mktemp("changed")
    with Processes(directory) as start:
        appliance = Appliance(start, directory, LIVE_GRAPH)
        appliance.send()
        appliance.wait_for_rows("events", 100)
        appliance.ctl(
            "set",
            'good.columns={ second = "hits * 2" }',
            'events.format="csv"',
            'other.columns={ value = "hits / 2" }',
            'size.x="hits + 1"',
        )
        appliance.ctl("restart", "restarted")
        appliance.wait_for_rows("events", 100)
        appliance.ctl("stop")
    return appliance.run_path(1)


@pytest.fixture(scope="session")
def killed_run(tmp_path_factory):
    """A run of `LIVE_GRAPH` as `kill -9` left it, and the same run after its recovery."""
    directory = tmp_path_factory.mktemp("killed")
    with Processes(directory) as start:
        appliance = Appliance(start, directory, LIVE_GRAPH)
        appliance.send()
        path = appliance.run_path(1)
        tail = path / "events.parquet.tail"
        eventually(lambda: tail.exists() and tail.stat().st_size > 1000)
        appliance.process.stop(signal.SIGKILL)
        with (path / "retyped.csv").open("a") as table:
            table.write("123,45")
        as_killed = shutil.copytree(path, directory / "as-killed")
        appliance = Appliance(start, directory, LIVE_GRAPH)
        eventually(lambda: appliance.manifest(1)["state"] == "interrupted")
    return as_killed, path
