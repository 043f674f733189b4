"""Checks that optional libraries are installed, and says how to install those that are not."""

import shlex
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ._errors import MissingExtra

EXTRAS = {
    "tables": ["pyarrow>=14", "pandas>=1.5"],
    "root": ["pyarrow>=14", "uproot>=5.7"],
    "epics": ["caproto>=1.3"],
    "ms": ["python-casacore>=3.5"],
}
_NUMPY = "numpy>=1.23"
_ENVIRONMENT = "~/readout-python"


def require(purpose: str, extra: str | None = None) -> None:
    """Raises `MissingExtra` unless NumPy and the libraries of `extra` are installed."""
    requirements = [_NUMPY, *(EXTRAS[extra] if extra else [])]
    wanted = {text.partition(">=")[0].removeprefix("python-"): text for text in requirements}
    missing = [name for name in wanted if name not in sys.modules and find_spec(name) is None]
    if missing:
        origin = f", for the extra readout-sdk[{extra}]" if extra else ""
        advice = _how_to_install([wanted[name] for name in missing])
        raise MissingExtra(f"{purpose} needs {', '.join(missing)}{origin}. {advice}")


def _how_to_install(requirements: Sequence[str]) -> str:
    # The command names the libraries and not the extra, since this package may have come without pip.
    install = f"-m pip install {shlex.join(requirements)}"
    python = shlex.quote(sys.executable)
    is_managed = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
    if not is_managed or sys.prefix != sys.base_prefix:
        return f"Run:\n    {python} {install}"
    return (
        f"pip may not change the system's Python, so run this, and then use {_ENVIRONMENT}/bin/python:\n"
        f"    {python} -m venv --system-site-packages {_ENVIRONMENT}\n"
        f"    {_ENVIRONMENT}/bin/python {install}"
    )
