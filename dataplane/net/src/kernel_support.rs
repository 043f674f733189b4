//! What the kernel would allow a receiver, found out without changing anything.

mod xdp_driver;

use std::io;

pub use self::xdp_driver::XdpSupport;
pub use crate::sockets::UDP_BUFFER_BYTES;

/// Each capability that AF_XDP needs, and the bits of which any one grants it.
const CAPABILITIES: [(&str, u64); 4] = [
    ("CAP_NET_RAW", 1 << 13),
    ("CAP_NET_ADMIN", 1 << 12),
    ("CAP_BPF", 1 << 39 | 1 << 21),
    ("CAP_IPC_LOCK", 1 << 14),
];

/// The capabilities that AF_XDP needs, and that this process lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    CAPABILITIES.iter().filter(|(_, bits)| held.unwrap_or(0) & bits == 0).map(|(name, _)| *name).collect()
}

/// Makes the ring that kernel sockets are read through, and lets it go.
pub fn check_io_uring() -> io::Result<()> {
    crate::uring::Uring::new().map(drop)
}

/// Makes an AF_XDP socket and loads the filter, but attaches neither: that can reset a card.
pub fn check_af_xdp(jumbo: bool) -> io::Result<()> {
    #[cfg(feature = "af-xdp")]
    return crate::xdp::rehearse(jumbo);
    #[cfg(not(feature = "af-xdp"))]
    {
        let _ = jumbo;
        Err(io::Error::other("this program was built without the af-xdp feature"))
    }
}

/// The memory of each of an interface's AF_XDP queues: at least 16 MiB. It is a power of two, as rings need,
/// and so also a whole number of hugepages.
pub fn queue_bytes(buffer_bytes: usize, queues: u32) -> usize {
    1 << (buffer_bytes / queues.max(1) as usize).max(16 << 20).ilog2()
}
