//! Parsing and printing of endpoint URLs such as `udp://0.0.0.0:19522` and `xdp://ens1f0:7001-7004`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::{fmt, io};

/// The most ports that an endpoint's range may have. A frame is built from at most 64 links, so more ports
/// would be of no use.
const MAX_PORTS: usize = 64;

/// An endpoint's protocol, and whether it goes through the kernel's network stack or AF_XDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// TCP through the kernel.
    Tcp,
    /// UDP through the kernel.
    Udp,
    /// UDP through AF_XDP.
    Xdp,
    /// TCP through AF_XDP.
    XdpTcp,
}

impl Scheme {
    const NAMES: [(&str, Self); 4] =
        [("tcp", Self::Tcp), ("udp", Self::Udp), ("xdp", Self::Xdp), ("xdp+tcp", Self::XdpTcp)];

    /// Whether the protocol is TCP.
    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::XdpTcp)
    }

    /// Whether the scheme uses AF_XDP, in which case the endpoint's host is the name of an interface.
    pub fn is_xdp(self) -> bool {
        matches!(self, Self::Xdp | Self::XdpTcp)
    }
}

/// A host and a range of ports on which links are received, or to which they are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The protocol, and whether it uses AF_XDP.
    pub scheme: Scheme,
    /// An address, a host name or, for AF_XDP, an interface.
    pub host: String,
    /// One port or several. With `tcp://` and `udp://`, port 0 asks the kernel for any free port.
    pub ports: RangeInclusive<u16>,
}

impl Endpoint {
    /// Resolves the host to a socket address with `port`, preferring IPv4.
    pub fn address(&self, port: u16) -> io::Result<SocketAddr> {
        let host = self.host.trim_start_matches('[').trim_end_matches(']');
        // A VTP supports only IPv4, so `localhost` should resolve to IPv4.
        let best = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        best.ok_or_else(|| io::Error::other(format!("{host} has no address")))
    }

    /// Whether the two endpoints share a scheme, a host and a port, so that they cannot both be opened.
    pub fn overlaps(&self, other: &Self) -> bool {
        let shared = *self.ports.start().max(other.ports.start())..=*self.ports.end().min(other.ports.end());
        self.scheme == other.scheme && self.host == other.host && !shared.is_empty() && *shared.end() != 0
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let error = |why: &str| format!("`{text}` {why}");
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let known = Scheme::NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
        let names = Scheme::NAMES.map(|(name, _)| format!("{name}://")).join(", ");
        let (_, scheme) = known.ok_or_else(|| error(&format!("must start with one of {names}")))?;
        let (host, ports) = (rest.trim_end_matches('/').rsplit_once(':'))
            .filter(|(host, _)| !host.is_empty())
            .ok_or_else(|| error("needs an address or interface and a port, as in udp://0.0.0.0:19522"))?;
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse::<u16>()) else {
            return Err(error("needs a port from 1 to 65535, or a range such as 7001-7004"));
        };
        if !(1..=MAX_PORTS).contains(&(first..=last).len()) {
            return Err(error(&format!("needs a rising range of at most {MAX_PORTS} ports")));
        }
        if first == 0 && (last != 0 || scheme.is_xdp()) {
            return Err(error("cannot use port 0, which picks a single free tcp:// or udp:// port"));
        }
        Ok(Self { scheme, host: host.to_owned(), ports: first..=last })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme =
            Scheme::NAMES.iter().find(|(_, scheme)| *scheme == self.scheme).map_or("", |(name, _)| name);
        write!(f, "{scheme}://{}:{}", self.host, self.ports.start())?;
        if self.ports.len() > 1 {
            write!(f, "-{}", self.ports.end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_print_as_they_parse() {
        for text in ["tcp://0.0.0.0:46100", "udp://[::1]:0", "xdp://ens1f0:7001-7004"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
        let typed: Endpoint = " UDP://localhost:5/".parse().unwrap();
        assert_eq!(typed.address(5).unwrap().to_string(), "127.0.0.1:5");
    }

    #[test]
    fn an_invalid_endpoint_is_refused_with_a_reason() {
        for (text, why) in [
            ("http://a:1", "must start with"),
            ("udp://host", "and a port"),
            ("udp://:1", "an address"),
            ("udp://a:70000", "65535"),
            ("udp://a:9-1", "rising"),
            ("udp://a:1-100", "at most 64"),
            ("xdp://a:0", "port 0"),
        ] {
            assert!(text.parse::<Endpoint>().unwrap_err().contains(why), "{text}");
        }
    }
}
