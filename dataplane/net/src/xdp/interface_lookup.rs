//! Looks up a network interface's index, MTU and number of receive queues.
//!
//! The kernel is queried through a socket, because `/sys` may show another network namespace.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::net::if_::{if_nameindex, if_nametoindex};

const ETHTOOL_GET_CHANNELS: u32 = 0x3c;

pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: usize,
    pub queues: u32,
}

impl Interface {
    /// Looks up the interface called `name`. Fails if it does not exist or is down.
    pub fn find(name: &str) -> io::Result<Self> {
        let Ok(index) = if_nametoindex(name) else {
            let all = if_nameindex()?;
            let names: Vec<_> = all.iter().map(|interface| interface.name().to_string_lossy()).collect();
            return Err(io::Error::other(format!(
                "no interface is named {name}; this host has {}",
                names.join(", ")
            )));
        };
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        let query = |command, data: *mut u32| {
            let mut request = libc::ifreq {
                ifr_name: [0; _],
                ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: data.cast() },
            };
            for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
                *to = from as _;
            }
            // SAFETY: each command used here takes an `ifreq`, and writes only to it or within `data`'s
            // array.
            Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), command, &mut request) })?;
            // SAFETY: the MTU and the flags both lie at the start of the union, which was initialised.
            io::Result::Ok(unsafe { request.ifr_ifru.ifru_mtu })
        };
        if query(libc::SIOCGIFFLAGS as _, std::ptr::null_mut())? & libc::IFF_UP == 0 {
            return Err(io::Error::other(format!("{name} is down; run `ip link set {name} up`")));
        }
        let mtu = query(libc::SIOCGIFMTU as _, std::ptr::null_mut())? as usize;
        // The array is a `struct ethtool_channels`: the command, four maximums, and then the numbers of
        // receive, transmit, other and combined queues. If the driver does not support the query, assume one
        // queue.
        let mut channels = [ETHTOOL_GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
        let _ = query(libc::SIOCETHTOOL as _, channels.as_mut_ptr());
        Ok(Self { name: name.to_owned(), index, mtu, queues: (channels[5] + channels[8]).max(1) })
    }

    /// Whether a packet may span several buffers. Support for that needs Linux 6.6, so it is requested only
    /// if the MTU calls for it.
    pub fn is_jumbo(&self) -> bool {
        self.mtu > 1500
    }
}
