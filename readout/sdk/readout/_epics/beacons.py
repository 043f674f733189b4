"""Chooses where the server's beacons go.

caproto broadcasts them unless it has both a list of addresses and `EPICS_CAS_AUTO_BEACON_ADDR_LIST=NO`. It
does so even if the server listens only on loopback, or the other variables turn broadcasts off.
"""

from collections.abc import Mapping

_AUTO = "EPICS_CAS_AUTO_BEACON_ADDR_LIST"
_LIST = "EPICS_CAS_BEACON_ADDR_LIST"
_LOOPBACK = "127.0.0.1"


def beacon_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment variables to set, so that no beacon is broadcast against the user's settings."""
    interfaces = environment.get("EPICS_CAS_INTF_ADDR_LIST", "").split()
    is_local = bool(interfaces) and all(address.startswith(("127.", "localhost")) for address in interfaces)
    auto = environment.get(_AUTO) or ("NO" if is_local else environment.get("EPICS_CA_AUTO_ADDR_LIST", "YES"))
    if auto.upper() != "NO":
        return {}
    # A port in the list of the clients is that of a server, and not that of beacons.
    servers = [address.partition(":")[0] for address in environment.get("EPICS_CA_ADDR_LIST", "").split()]
    default = _LOOPBACK if is_local or not servers else " ".join(dict.fromkeys(servers))
    return {_AUTO: "NO", _LIST: environment.get(_LIST, "").strip() or default}
