"""The command line: `python -m readout root` and `python -m readout epics`."""

import argparse
import logging
import signal
import sys
import warnings
from pathlib import Path

from ._errors import MissingExtra, RunError, RunWarning, UsageError
from ._extras import require

_FAILED = 1
_WRONG_USE = 2

_log = logging.getLogger("readout")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m readout", description="Python tools for `readout`.")
    commands = parser.add_subparsers(required=True, dest="command")

    about = "write a run's tables and histograms as a ROOT file"
    root = commands.add_parser("root", help=about, description=about)
    root.add_argument("run", metavar="RUN", type=Path, help="the directory of a run or of a replay")
    root.add_argument("-o", "--output", metavar="FILE.root", type=Path, required=True)
    root.set_defaults(work=_root, log_format="%(level)s%(message)s")

    about = "serve a running appliance as EPICS process variables"
    epics = commands.add_parser(
        "epics",
        help=about,
        description=about,
        epilog="If the appliance has a token, give it in the environment variable READOUT_TOKEN.",
    )
    epics.add_argument("--prefix", required=True, help="the start of every name, such as HALL:DAQ:")
    epics.add_argument(
        "--http",
        metavar="ADDR:PORT",
        default="127.0.0.1:8080",
        help="where the appliance serves its page (default: %(default)s)",
    )
    epics.add_argument("--allow-control", action="store_true", help="let any client start and stop runs")
    epics.add_argument(
        "--condition",
        metavar="NAME=PV",
        action="append",
        default=[],
        help="log a variable into each run's conditions. Repeat the flag for each",
    )
    epics.add_argument(
        "--alarm",
        metavar="NAME",
        action="append",
        default=[],
        help="serve one of the graph's own alarms before it is first raised. Repeat the flag for each",
    )
    epics.add_argument(
        "--period",
        metavar="S",
        type=float,
        default=0.5,
        help="the time between updates (default: %(default)s)",
    )
    epics.add_argument(
        "--timeout",
        metavar="S",
        type=float,
        default=3.0,
        help="how long the appliance, or a logged variable, may take to answer (default: %(default)s)",
    )
    epics.set_defaults(work=_epics, log_format="%(asctime)s %(level)s%(message)s")
    return parser


def _root(arguments: argparse.Namespace) -> None:
    require("`python -m readout root`", "root")
    from ._root.export import export
    from ._runs.run import open_run

    # An exception, unlike the signal's default action, removes the unfinished file.
    for number in [signal.SIGTERM, signal.SIGHUP]:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    warnings.simplefilter("always", RunWarning)
    warnings.showwarning = lambda message, *_, **__: _log.warning("%s", message)
    run = open_run(arguments.run)
    try:
        export(run, arguments.output)
    except (OSError, KeyboardInterrupt) as error:
        raise RunError(f"{arguments.output} is NOT written: {str(error) or 'stopped by a signal'}") from error


def _epics(arguments: argparse.Namespace) -> None:
    require("`python -m readout epics`", "epics")
    from ._epics.options import Options
    from ._epics.service import serve

    serve(Options.from_arguments(arguments))


def _name_level(record: logging.LogRecord) -> bool:
    record.level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
    return True


def main() -> int:
    arguments = _parser().parse_args()
    handler = logging.StreamHandler()
    handler.addFilter(_name_level)
    logging.basicConfig(format=arguments.log_format, datefmt="%Y-%m-%d %H:%M:%S", handlers=[handler])
    _log.setLevel(logging.INFO)
    try:
        arguments.work(arguments)
    except UsageError as error:
        _log.error("%s", error)
        return _WRONG_USE
    except (MissingExtra, RunError, OSError) as error:
        _log.error("%s", error)
        return _FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main())
