//! Finds the address and the ports to which a balancer must send a source's frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::{Context, Result, bail};
use readout_net::{Endpoint, card};

use crate::Uri;

/// Checks that a source has one endpoint, and that a balancer can send to it.
pub fn check_endpoints(endpoints: &[Endpoint]) -> Result<(), &'static str> {
    let [endpoint] = endpoints else { return Err("must be one URL, since a balancer sends to one address") };
    if endpoint.scheme.is_tcp() {
        Err("must be udp:// or xdp://, since a balancer sends UDP")
    } else if !endpoint.ports.len().is_power_of_two() {
        Err("must have 1, 2, 4 or another power of two of ports, for a balancer")
    } else {
        Ok(())
    }
}

pub(crate) fn address_of(endpoint: &Endpoint, uri: &Uri) -> Result<IpAddr> {
    if endpoint.scheme.is_xdp() {
        return match card::ipv4_addresses(&endpoint.host)[..] {
            [address, ..] => Ok(address.into()),
            [] => bail!("{} has no IPv4 address to which a balancer could send", endpoint.host),
        };
    }
    let own = endpoint.address(0)?.ip();
    if !own.is_unspecified() {
        return Ok(own);
    }
    // Connecting a UDP socket sends nothing, but chooses the address of the route.
    let route = |&data: &IpAddr| {
        let any =
            if data.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect((data, 1)).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    let mut reachable = uri.data.iter().filter(|data| own.is_ipv6() || data.is_ipv4());
    reachable.find_map(route).context(
        "the balancer's URI has no `data=` to which there is a route; put this host's address in `listen`",
    )
}
