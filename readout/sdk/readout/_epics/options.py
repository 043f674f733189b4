"""The checked options of `python -m readout epics`."""

import argparse
import os
import re
from dataclasses import dataclass, field

from .._errors import UsageError
from .run_conditions import SUFFIXES

TOKEN_VARIABLE = "READOUT_TOKEN"

# The characters that EPICS allows in the name of a record.
_PREFIX = re.compile(r"[\w:\[\]<>;+-]+", re.ASCII)
_ADDRESS = re.compile(
    r"(?:http://)?(?:\[(?P<ipv6>[\da-fA-F:]+)\]|(?P<host>[\w.-]+)):(?P<port>\d+)/?", re.ASCII
)
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_BUILT_IN_NAMES = {"run", "coda_run", "state", "quality", "on_close", "beam_gev", "position", "notes"}
# A run has room for 64 conditions. This leaves a quarter of them to the operator.
_MAX_LOGGED = 12


@dataclass(frozen=True)
class Options:
    prefix: str
    host: str
    port: int
    token: str | None = field(repr=False)
    allows_control: bool
    conditions: dict[str, str]
    """The process variable that is logged under each name."""
    alarms: list[str]
    period_s: float
    timeout_s: float

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> "Options":
        if not _PREFIX.fullmatch(arguments.prefix):
            raise UsageError("--prefix may have only letters, digits and `_ - + : [ ] < > ;`")
        address = _ADDRESS.fullmatch(arguments.http)
        if not address or not 0 < int(address["port"]) < 65536:
            # The value is not quoted, since it may hold a password.
            raise UsageError(
                f"--http must be ADDR:PORT, such as 127.0.0.1:8080. A token goes in {TOKEN_VARIABLE}"
            )
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if token and not (token.isascii() and token.isprintable()):
            raise UsageError(f"{TOKEN_VARIABLE} must be one line of ASCII")
        if not 0.05 <= arguments.period <= 60:
            raise UsageError("--period must be from 0.05 to 60 seconds")
        if not 0.1 <= arguments.timeout <= 600:
            raise UsageError("--timeout must be from 0.1 to 600 seconds")
        for name in arguments.alarm:
            if not _NAME.fullmatch(name):
                raise UsageError(f"--alarm {name}: expected the NAME of a table [alarms.NAME] in the graph")
        return cls(
            prefix=arguments.prefix,
            host=address["ipv6"] or address["host"],
            port=int(address["port"]),
            token=token,
            allows_control=arguments.allow_control,
            conditions=_parse_conditions(arguments.condition),
            alarms=arguments.alarm,
            period_s=arguments.period,
            timeout_s=arguments.timeout,
        )


def _parse_conditions(pairs: list[str]) -> dict[str, str]:
    if len(pairs) > _MAX_LOGGED:
        raise UsageError(f"up to {_MAX_LOGGED} variables may be logged with --condition")
    conditions = {}
    taken: set[str] = set()
    for pair in pairs:
        name, _, variable = pair.partition("=")
        names = {f"{name}{suffix}".lower() for suffix in ["", *SUFFIXES]}
        if not re.fullmatch(r"[!-~]+", variable):
            raise UsageError(f"--condition {pair}: expected NAME=PV, such as current_na=HALL:BEAM:CURRENT")
        if not name or not all(map(_NAME.fullmatch, names)):
            longest = 64 - max(map(len, SUFFIXES))
            raise UsageError(f"--condition {pair}: a name is up to {longest} letters, digits, `-` and `_`")
        if name.lower() in _BUILT_IN_NAMES:
            raise UsageError(f"--condition {pair}: every run has a field of that name. Choose another")
        if clashes := names & taken:
            raise UsageError(f"--condition {pair}: another variable is logged as `{min(clashes)}` too")
        taken |= names
        conditions[name] = variable
    return conditions
