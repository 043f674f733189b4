"""The names and the kinds of the process variables, without their prefix."""

from dataclasses import dataclass
from enum import IntEnum


class Severity(IntEnum):
    NO_ALARM = 0
    MINOR = 1
    MAJOR = 2
    INVALID = 3


Value = float | str


@dataclass(frozen=True)
class Variable:
    name: str
    record: str
    """`ai`, `longin`, `mbbi`, `waveform` for text, or `bo` for a command."""
    description: str
    units: str = ""
    states: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reading:
    value: Value
    severity: Severity = Severity.NO_ALARM


ALARM_STATES = ("None", "Warning", "Alarm")

# These describe the appliance, and are INVALID while it is out of touch.
RUN_STATE = Variable("RunState", "mbbi", "whether a run is open", states=("Stopped", "Running", "Opening"))
RUN_NUMBER = Variable("RunNumber", "longin", "the open run, or 0")
CODA_RUN = Variable("CodaRun", "longin", "CODA's number of the open run, or 0")
RUN_SECONDS = Variable("RunSeconds", "longin", "how long the run has been open", "s")
FRAME_RATE = Variable("FrameRate", "ai", "complete frames", "Hz")
LOST_FRAME_RATE = Variable("LostFrameRate", "ai", "lost and partial frames", "Hz")
HIT_RATE = Variable("HitRate", "ai", "decoded hits", "Hz")
EVENT_RATE = Variable("EventRate", "ai", "events of the first finder", "Hz")
TRIGGER_RATE = Variable("TriggerRate", "ai", "events of all triggers", "Hz")
DATA_RATE = Variable("DataRate", "ai", "data received", "MB/s")
LIVE_TIME = Variable("LiveTime", "ai", "recent live time", "%")
DISK_FREE = Variable("DiskFree", "ai", "free space for runs", "GiB")
ALARM_LEVEL = Variable("AlarmLevel", "mbbi", "the worst active alarm", states=ALARM_STATES)
ALARM_COUNT = Variable("AlarmCount", "longin", "active alarms and warnings")
ALARM_UNSEEN = Variable("AlarmUnseen", "longin", "alarms not marked as seen")
ALARM_TEXT = Variable("AlarmText", "waveform", "the worst active alarm, in words")
OF_APPLIANCE = [
    RUN_STATE,
    RUN_NUMBER,
    CODA_RUN,
    RUN_SECONDS,
    FRAME_RATE,
    LOST_FRAME_RATE,
    HIT_RATE,
    EVENT_RATE,
    TRIGGER_RATE,
    DATA_RATE,
    LIVE_TIME,
    DISK_FREE,
    ALARM_LEVEL,
    ALARM_COUNT,
    ALARM_UNSEEN,
    ALARM_TEXT,
]

# These describe this server.
CONNECTED = Variable("Connected", "mbbi", "whether the appliance answers", states=("No", "Yes"))
HEARTBEAT = Variable("Heartbeat", "longin", "rises at each update")
CONDITIONS_INVALID = Variable("ConditionsInvalid", "longin", "logged variables with no good value")
CONDITIONS_PENDING = Variable("ConditionsPending", "longin", "closed runs that await their values")
CONTROL_MESSAGE = Variable("ControlMessage", "waveform", "the answer to the last command")
START = Variable("Start", "bo", "1 starts a run", states=("Idle", "Start"))
STOP = Variable("Stop", "bo", "1 stops the run", states=("Idle", "Stop"))

DEFAULT_ALARM_KINDS = [
    "silence",
    "missing-link",
    "counters-apart",
    "frames-lost",
    "packets-dropped",
    "shedding",
    "not-recording",
    "disk",
    "discarding",
    "et",
    "balancer",
    "actor-down",
    "stalled",
    "runs",
    "crash",
]


def of_alarm(kind: str) -> Variable:
    """The variable of the alarms whose ids are `kind`, or start with it and a colon."""
    return Variable(f"Alarm:{kind}", "mbbi", "the worst active alarm of this kind", states=ALARM_STATES)


def of_line(actor: str, line: str, counter: str) -> Variable:
    return Variable(
        f"Line:{actor}:{line}:{counter.title()}Rate", "ai", f"a trigger line's {counter} rate", "Hz"
    )
