//! The network between the sender and the appliance: a veth pair, loopback, or a real network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use readout_net::namespace_testbed::Testbed;

use crate::remote_sender_protocol;

/// How the sender's frames reach the appliance.
pub enum Network {
    /// A veth pair between two network namespaces that this process creates.
    Veth(Testbed),
    /// The loopback interface.
    Loopback,
    /// A real network, with the sender on another host.
    Remote {
        /// The address at which `readout bench --serve` listens.
        sender: SocketAddr,
        /// This host's address, as the sender sees it.
        local_address: IpAddr,
        /// The interface to which XDP may be attached, if the user named one.
        interface: Option<String>,
    },
}

impl Network {
    /// Creates the namespaces and the veth pair. This needs root.
    pub fn veth(mtu: u16) -> Result<Self> {
        let testbed = Testbed::new(1, 1)?;
        for side in [&testbed.sender, &testbed.receiver] {
            side.ip(&format!("link set {} mtu {mtu}", Testbed::interface(0)))?;
        }
        Ok(Self::Veth(testbed))
    }

    /// Checks that a remote sender answers at `sender`.
    pub fn remote(sender: SocketAddr, interface: Option<String>) -> Result<Self> {
        let local_address = remote_sender_protocol::probe(sender)
            .with_context(|| format!("no `readout bench --serve` answers at {sender}"))?;
        Ok(Self::Remote { sender, local_address, interface })
    }

    /// The appliance's IP address.
    pub fn address(&self) -> IpAddr {
        match self {
            Self::Veth(_) => Testbed::address(0).into(),
            Self::Loopback => Ipv4Addr::LOCALHOST.into(),
            Self::Remote { local_address, .. } => *local_address,
        }
    }

    pub(crate) fn interface(&self) -> Result<String> {
        match self {
            Self::Veth(_) => Ok(Testbed::interface(0)),
            Self::Loopback => anyhow::bail!("on one host, AF_XDP needs root and a veth pair"),
            Self::Remote { interface, .. } => interface.clone().context("AF_XDP needs --interface"),
        }
    }

    /// Runs `work` in the appliance's network namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if let Self::Veth(testbed) = self { testbed.receiver.run(work)? } else { work() }
    }
}
