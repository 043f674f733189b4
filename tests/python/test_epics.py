"""`python -m readout epics`. Every search and every beacon goes to 127.0.0.1."""

import contextlib
import math
import signal
import socket
import sys

import pytest
from caproto import AlarmSeverity, AlarmStatus, ErrorResponseReceived
from caproto.sync import client
from programs import CHECKOUT, MODULE, PATIENCE_S, Appliance, eventually, run
from readout._epics.beacons import beacon_settings
from readout._epics.rates import Rates
from readout._epics.readings import read_status
from readout._epics.run_conditions import RunConditions

NO_ALARM, MINOR, MAJOR, INVALID = AlarmSeverity
TOKEN = "a-token-for-the-test"
GRAPH = """
[alarms.few-events]
when = "rate(found.events.found) < 1e9 and run_seconds >= 0"
text = "too few events: under 1 GHz ± 0"
level = "warning"

[actors]
raw = { engine = "recorder", inputs = ["vtp"], warn_free_mib = 64 }
hits = { engine = "fadc-decoder", inputs = ["vtp"] }
found = { engine = "acwec", inputs = ["hits"], min_hits = 4, window_ns = 16 }

[actors.trig]
engine = "trigger"
inputs = ["hits", "found"]
readout_ns = [-20, 40]
lines = [{ name = "any", require = ["found"], prescale = 10 }]
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(autouse=True)
def hall_port(monkeypatch):
    """Keeps EPICS on loopback, on ports of the test's own. Returns the port for the hall's server."""
    ours = free_port()
    hall = free_port()
    beacons = free_port()
    for name, value in {
        "EPICS_CA_AUTO_ADDR_LIST": "NO",
        "EPICS_CA_ADDR_LIST": f"127.0.0.1:{ours} 127.0.0.1:{hall}",
        "EPICS_CA_SERVER_PORT": ours,
        "EPICS_CA_REPEATER_PORT": beacons,
        "EPICS_CAS_INTF_ADDR_LIST": "127.0.0.1",
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CAS_BEACON_ADDR_LIST": "127.0.0.1",
        "EPICS_CAS_BEACON_PORT": beacons,
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("EPICS_CAS_SERVER_PORT", raising=False)
    monkeypatch.delenv("READOUT_TOKEN", raising=False)
    return hall


def serve(start, http, *options, **environment):
    process = start(
        *MODULE, "epics", "--prefix", "DAQ:", "--http", http, "--period", 0.1, *options, **environment
    )
    process.wait_for("serving DAQ:")
    return process


def serve_hall(start, port):
    process = start(sys.executable, CHECKOUT / "tests/python/hall_server.py", EPICS_CA_SERVER_PORT=str(port))
    process.wait_for("serving")
    return process


def read(name):
    def attempt():
        with contextlib.suppress(TimeoutError):
            return [client.read(f"DAQ:{name}", data_type="time", timeout=1, repeater=False)]

    return eventually(attempt)[0]


def get(name):
    """Returns the value and the severity."""
    reply = read(name)
    value = bytes(reply.data).rstrip(b"\0").decode() if name.endswith(("Text", "Message")) else reply.data[0]
    return value, reply.metadata.severity


def put(name, value):
    client.write(name, [value], notify=True, timeout=PATIENCE_S, repeater=False)


def wait_for_updates():
    """Waits until the server has taken samples since the call."""
    before = get("Heartbeat")[0]
    eventually(lambda: get("Heartbeat")[0] >= before + 3)


def set_current(value):
    """Returns once the server has sampled the new value. An invalid spell shows when it has read it."""
    put("HALL:SEVERITY", int(INVALID))
    eventually(lambda: get("ConditionsInvalid")[0] > 0)
    put("HALL:CURRENT", value)
    put("HALL:SEVERITY", int(NO_ALARM))
    eventually(lambda: get("ConditionsInvalid")[0] == 0)
    wait_for_updates()


def wait_for_run(number):
    eventually(lambda: get("RunNumber") == (number, NO_ALARM))
    wait_for_updates()


def conditions_of(appliance, number):
    return eventually(
        lambda: appliance.manifest(number)["amendments"] and appliance.manifest(number)["conditions"]
    )


def test_the_state_rates_lines_and_alarms_are_served(start, tmp_path):
    appliance = Appliance(start, tmp_path, GRAPH)
    server = serve(start, appliance.http, "--alarm", "few-events")
    eventually(lambda: get("Connected") == (1, NO_ALARM))
    assert get("RunState") == (0, NO_ALARM)
    assert get("Alarm:few-events") == (0, NO_ALARM)

    crate = appliance.send()
    eventually(lambda: get("RunState") == (1, NO_ALARM))
    assert get("RunNumber")[0] == 1
    for name in ["FrameRate", "HitRate", "EventRate", "TriggerRate", "DataRate", "Line:trig:any:KeptRate"]:
        eventually(lambda name=name: get(name)[0] > 0)
    eventually(lambda: get("LiveTime")[0] > 99)
    eventually(lambda: get("AlarmText") == ("too few events: under 1 GHz ± 0", MINOR))
    assert get("Alarm:few-events") == (1, MINOR)
    assert bytes(read("FrameRate.EGU").data[0]) == b"Hz"
    assert read("Alarm:few-events.SEVR").data[0] == MINOR

    appliance.ctl("set", 'trig.lines=[{ name = "added", every_ns = 100000 }]')
    eventually(lambda: get("Line:trig:added:FiredRate")[0] > 0)

    crate.child.send_signal(signal.SIGSTOP)
    eventually(lambda: get("Alarm:silence") == (2, MAJOR))
    assert get("AlarmLevel") == (2, MAJOR)
    assert [get(name)[1] for name in ["RunState", "FrameRate", "LiveTime"]] == [MAJOR] * 3
    assert server.stop() == 0
    assert "Traceback" not in server.log


def test_everything_is_invalid_while_the_appliance_is_out_of_touch(start, tmp_path):
    def wait_until_out_of_touch():
        eventually(lambda: get("Connected") == (0, MAJOR))
        for name in [
            "RunState",
            "RunNumber",
            "FrameRate",
            "LiveTime",
            "AlarmLevel",
            "AlarmText",
            "Alarm:disk",
        ]:
            assert (read(name).metadata.severity, read(name).metadata.status) == (INVALID, AlarmStatus.COMM)
        assert math.isnan(get("FrameRate")[0])

    def wait_until_in_touch():
        eventually(lambda: get("FrameRate") == (0, NO_ALARM) and get("RunState") == (0, NO_ALARM))

    http = f"127.0.0.1:{free_port()}"
    server = serve(start, http, "--timeout", 0.5)
    server.wait_for("Connection refused")
    wait_until_out_of_touch()

    appliance = Appliance(start, tmp_path, GRAPH, http)
    wait_until_in_touch()
    appliance.process.child.send_signal(signal.SIGSTOP)
    server.wait_for("no answer within")
    wait_until_out_of_touch()
    appliance.process.child.send_signal(signal.SIGCONT)
    wait_until_in_touch()
    appliance.process.stop(signal.SIGKILL)
    wait_until_out_of_touch()


def test_run_control_is_off_unless_it_is_asked_for(start, tmp_path):
    appliance = Appliance(start, tmp_path, GRAPH)
    appliance.send()
    serve(start, appliance.http)
    wait_for_run(1)
    for name in ["Stop", "Start", "Stop.PROC", "RunNumber", "FrameRate.HIHI"]:
        with pytest.raises(ErrorResponseReceived):
            put(f"DAQ:{name}", 1)
    assert appliance.status()["open_runs"][0]["run"] == 1


def test_run_control_uses_the_token_and_never_logs_it(start, tmp_path):
    appliance = Appliance(start, tmp_path, GRAPH, READOUT_TOKEN=TOKEN)
    appliance.send()
    server = serve(start, appliance.http, "--allow-control", READOUT_TOKEN=f"not-{TOKEN}")
    server.wait_for("will refuse run control")
    wait_for_run(1)
    with pytest.raises(ErrorResponseReceived):
        put("DAQ:Stop", 1)
    message, severity = get("ControlMessage")
    assert message.startswith("stop failed: the token is wrong") and severity == MAJOR
    server.stop()
    assert TOKEN not in server.log

    server = serve(start, appliance.http, "--allow-control", READOUT_TOKEN=TOKEN)
    put("DAQ:Stop", 0)
    assert appliance.status()["open_runs"]
    put("DAQ:Stop", 1)
    assert get("ControlMessage") == ("run 1 is closed", NO_ALARM)
    put("DAQ:Start", 1)
    wait_for_run(2)
    assert TOKEN not in server.log


def test_each_run_gets_only_the_good_values_of_its_own_time(start, tmp_path, hall_port):
    def end_run():
        """Stops the run, and returns its conditions."""
        number = appliance.status()["open_runs"][0]["run"]
        appliance.ctl("stop")
        return conditions_of(appliance, number)

    def begin(number, *options):
        wait_for_updates()
        appliance.ctl("start", *options)
        wait_for_run(number)

    hall = serve_hall(start, hall_port)
    appliance = Appliance(start, tmp_path, GRAPH)
    logged = ["--condition", "current=HALL:CURRENT", "--condition", "target=HALL:TARGET"]
    serve(start, appliance.http, *logged, "--timeout", 1)
    eventually(lambda: get("ConditionsInvalid") == (0, NO_ALARM))
    appliance.send()
    wait_for_run(1)
    first = end_run()
    assert [first[name] for name in ["current", "current_min", "current_max", "target"]] == [42.1] * 3 + [
        "LH2"
    ]

    set_current(10)
    begin(2, "--condition", "shift=night")
    put("HALL:TARGET", 0)
    set_current(20)
    put("HALL:SEVERITY", int(INVALID))
    eventually(lambda: get("ConditionsInvalid") == (1, MINOR))
    wait_for_updates()
    second = end_run()
    assert second["current_min"] == 10 < second["current"] < second["current_max"] == 20
    assert 0 < second["current_valid"] < 1
    assert (second["shift"], second["target"], second["target_last"]) == ("night", "LH2", "empty")

    hall.child.send_signal(signal.SIGSTOP)
    eventually(lambda: get("ConditionsInvalid") == (2, MINOR))
    begin(3)
    assert end_run() == {"current_valid": 0, "target_valid": 0}

    hall.child.send_signal(signal.SIGCONT)
    eventually(lambda: get("ConditionsInvalid") == (1, MINOR))
    hall.stop(signal.SIGKILL)
    serve_hall(start, hall_port)
    eventually(lambda: get("ConditionsInvalid") == (0, NO_ALARM))
    begin(4)
    assert end_run()["current"] == 42.1


def test_runs_that_roll_over_or_are_killed_get_their_values(start, tmp_path, hall_port):
    serve_hall(start, hall_port)
    appliance = Appliance(start, tmp_path, f"[runs]\nmax_seconds = 1\n{GRAPH}")
    server = serve(start, appliance.http, "--condition", "current=HALL:CURRENT")
    eventually(lambda: get("ConditionsInvalid") == (0, NO_ALARM))
    appliance.send()
    first = eventually(lambda: get("RunNumber")[0])
    assert conditions_of(appliance, first)["current"] == 42.1
    set_current(7)
    changed_in = eventually(lambda: get("RunNumber")[0])
    later = eventually(lambda: (number := get("RunNumber")[0]) > changed_in and number)
    assert conditions_of(appliance, later)["current_max"] == 7
    assert appliance.manifest(later)["continues"]["after"] == "rollover"

    graph = tmp_path / "graph.toml"
    graph.write_text(graph.read_text().replace("max_seconds = 1", ""))
    appliance.ctl("reload")
    appliance.ctl("start")
    last = eventually(lambda: appliance.status()["open_runs"])[0]["run"]
    wait_for_run(last)
    appliance.process.stop(signal.SIGKILL)
    appliance = Appliance(start, tmp_path, GRAPH, appliance.http)
    assert conditions_of(appliance, last)["current"] == 7

    appliance.send()
    wait_for_run(last + 1)
    server.stop()
    assert f"readout amend run-{last + 1:06} --condition 'current=7.0;" in server.log


@pytest.mark.parametrize(
    "options, message",
    [
        (["--http", "http://me:hunter2@127.0.0.1:1"], "must be ADDR:PORT"),
        (["--prefix", "A B"], "--prefix may have only"),
        (["--period", "nan"], "--period must be"),
        (["--condition", "HALL:CURRENT"], "expected NAME=PV"),
        (["--condition", "run=X"], "every run has a field"),
        (["--condition", "a=X", "--condition", "A_max=Y"], "logged as `a_max` too"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, message):
    command = [*MODULE, "epics", "--prefix", "DAQ:", "--http", f"127.0.0.1:{free_port()}", *options]
    error = run(tmp_path, *command, code=2).stderr
    assert message in error
    assert "hunter2" not in error


def test_rates_cover_the_last_five_seconds_and_start_afresh_after_a_restart():
    rates = Rates()

    def readings_at(time_s, frames):
        status = {
            "frames": {"expected": frames, "complete": frames * 3 // 4, "lost": frames // 4},
            "hits": {"decoded": 10 * frames, "dropped": 5 * frames},
            "actors": {"trig": {"lines": {"any": {"fired": 2 * frames}}}},
            "live_time": {"recent": 0.375, "total": 0.9},
            "open_runs": [],
            "alarms": [],
        }
        rates.add(time_s, status)
        return {variable.name: reading for variable, reading in read_status(status, rates, []).items()}

    assert readings_at(0, 0)["FrameRate"].severity == INVALID
    readings_at(5, 4000)
    readings = readings_at(10, 6000)
    names = ["FrameRate", "LostFrameRate", "HitRate", "LiveTime", "Line:trig:any:FiredRate"]
    assert [readings[name].value for name in names] == [300, 100, 4000, 37.5, 800]
    assert readings_at(11, 40)["FrameRate"].severity == INVALID


def test_a_mean_is_weighted_by_time_and_leaves_out_the_gaps():
    conditions = RunConditions(unseen_s=2)
    for value, seconds in [(10, 3), (None, 4), (50, 1)]:
        conditions.add({"a": value}, seconds)
    assert conditions.as_conditions() == {"a": 20, "a_min": 10, "a_max": 50, "a_valid": 0.4}


@pytest.mark.parametrize(
    "environment",
    [
        {"EPICS_CAS_INTF_ADDR_LIST": "127.0.0.1"},
        {"EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO"},
        {"EPICS_CA_AUTO_ADDR_LIST": "no", "EPICS_CA_ADDR_LIST": "127.0.0.1:5066"},
    ],
)
def test_beacons_are_not_broadcast_against_the_settings(environment):
    assert beacon_settings(environment) == {
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CAS_BEACON_ADDR_LIST": "127.0.0.1",
    }
