//! The receive paths that can be measured: each is a protocol and a way of reading it.

use std::fmt;

use clap::ValueEnum;
use readout_net::{Backend, Scheme};

/// A way for frames to reach the appliance.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReceivePath {
    /// UDP through AF_XDP
    Xdp,
    /// UDP through the kernel and io_uring
    Udp,
    /// UDP through the kernel, with plain system calls
    UdpPlain,
    /// TCP through the kernel and io_uring
    Tcp,
    /// TCP through the kernel, with plain system calls
    TcpPlain,
    /// TCP through AF_XDP
    #[value(name = "xdp+tcp")]
    XdpTcp,
}

impl ReceivePath {
    pub(crate) fn scheme(self) -> Scheme {
        match self {
            Self::Xdp => Scheme::Xdp,
            Self::Udp | Self::UdpPlain => Scheme::Udp,
            Self::Tcp | Self::TcpPlain => Scheme::Tcp,
            Self::XdpTcp => Scheme::XdpTcp,
        }
    }

    pub(crate) fn backend(self) -> Backend {
        match self {
            Self::Xdp | Self::XdpTcp => Backend::AfXdp,
            Self::Udp | Self::Tcp => Backend::IoUring,
            Self::UdpPlain | Self::TcpPlain => Backend::Socket,
        }
    }
}

impl fmt::Display for ReceivePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
