//! What AF_XDP needs of the host, and what to say when it is not there.
//!
//! Everything is asked of the kernel through a socket: `/sys` may show another network namespace.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::net::if_::{if_nameindex, if_nametoindex};

use crate::kernel_support::missing_capabilities;

const ETHTOOL_GET_CHANNELS: u32 = 0x3c;

pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: usize,
    pub queues: u32,
}

impl Interface {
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
        let ask = |command, data: *mut u32| {
            let mut request = libc::ifreq {
                ifr_name: [0; _],
                ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: data.cast() },
            };
            request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
            // SAFETY: each command below takes an `ifreq`, and writes only to it or to as much as `data` has.
            Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), command, &mut request) })?;
            // SAFETY: the MTU and the flags both lie at the start of the union, which was initialised.
            io::Result::Ok(unsafe { request.ifr_ifru.ifru_mtu })
        };
        if ask(libc::SIOCGIFFLAGS as _, std::ptr::null_mut())? & libc::IFF_UP == 0 {
            return Err(io::Error::other(format!("{name} is down; run `ip link set {name} up`")));
        }
        let mtu = ask(libc::SIOCGIFMTU as _, std::ptr::null_mut())? as usize;
        // The command, four maximums, then the receive, transmit, other and combined counts.
        // A driver that cannot say has one queue.
        let mut channels = [ETHTOOL_GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
        let _ = ask(libc::SIOCETHTOOL as _, channels.as_mut_ptr());
        Ok(Self { name: name.to_owned(), index, mtu, queues: (channels[5] + channels[8]).max(1) })
    }

    /// Whether a packet may span several buffers. That needs Linux 6.6, so it is not asked for otherwise.
    pub fn is_jumbo(&self) -> bool {
        self.mtu > 1500
    }
}

/// Adds to an error the capability or setting whose lack causes it.
pub fn explain(error: io::Error) -> io::Error {
    let missing = missing_capabilities().join(", ");
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOBUFS) if !missing.is_empty() => format!(
            "this process lacks {missing}; run it as root, or grant them with \
             `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep`, or use udp://"
        ),
        Some(libc::EPERM | libc::EACCES) => {
            "a sandbox forbids bpf(2) or AF_XDP: see SystemCallFilter= and RestrictAddressFamilies="
                .to_owned()
        }
        Some(libc::EBUSY | libc::EEXIST) => {
            "the interface has another XDP program; stop its owner, or run `ip link set INTERFACE xdp off`"
                .to_owned()
        }
        Some(libc::EAFNOSUPPORT | libc::ENOSYS) => {
            "the kernel needs CONFIG_XDP_SOCKETS and CONFIG_BPF_SYSCALL".to_owned()
        }
        Some(libc::EINVAL) => "AF_XDP needs Linux 5.9, or 6.6 with an MTU above 1500".to_owned(),
        Some(libc::ENOMEM | libc::ENOBUFS) => "lower xdp_buffer_mib".to_owned(),
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}: {advice}"))
}
