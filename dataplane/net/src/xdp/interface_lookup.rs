//! Looks up a network interface's index, MTU and number of receive queues.

use std::io;

use nix::net::if_::{if_nameindex, if_nametoindex};

use crate::card::interface_ioctls::Ioctls;

#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: usize,
    pub queues: u32,
}

impl Interface {
    /// Looks up the interface called `name`. Fails if it does not exist or is down.
    pub fn find(name: &str) -> io::Result<Self> {
        if if_nametoindex(name).is_err() {
            let all = if_nameindex()?;
            let names: Vec<_> = all.iter().map(|interface| interface.name().to_string_lossy()).collect();
            return Err(io::Error::other(format!(
                "no interface is named {name}; this host has {}",
                names.join(", ")
            )));
        }
        let ioctls = Ioctls::open(name)?;
        if !ioctls.is_up()? {
            return Err(io::Error::other(format!("{name} is down; run `ip link set {name} up`")));
        }
        let queues = ioctls.receive_queues();
        Ok(Self { name: name.to_owned(), index: ioctls.index, mtu: ioctls.mtu()?, queues })
    }

    /// Whether a packet may span several buffers. Support for that needs Linux 6.6, so it is requested only
    /// if the MTU calls for it.
    pub fn is_jumbo(&self) -> bool {
        self.mtu > 1500
    }
}
