//! The ways by which frames can reach the appliance.

use std::fmt;

use clap::ValueEnum;
use readout_net::{Backend, Scheme};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Path {
    /// UDP through AF_XDP
    Xdp,
    /// UDP through the kernel and io_uring
    Udp,
    /// The same, with plain system calls
    UdpPlain,
    /// TCP through the kernel and io_uring
    Tcp,
    /// The same, with plain system calls
    TcpPlain,
    /// TCP through AF_XDP
    #[value(name = "xdp+tcp")]
    XdpTcp,
}

impl Path {
    pub fn scheme(self) -> Scheme {
        match self {
            Self::Xdp => Scheme::Xdp,
            Self::Udp | Self::UdpPlain => Scheme::Udp,
            Self::Tcp | Self::TcpPlain => Scheme::Tcp,
            Self::XdpTcp => Scheme::XdpTcp,
        }
    }

    pub fn backend(self) -> Backend {
        match self {
            Self::Xdp | Self::XdpTcp => Backend::AfXdp,
            Self::Udp | Self::Tcp => Backend::IoUring,
            Self::UdpPlain | Self::TcpPlain => Backend::Socket,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}
