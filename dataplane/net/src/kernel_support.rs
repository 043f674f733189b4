//! Checks whether the kernel supports and permits each receive backend, without changing the host's state.

mod xdp_driver;

use std::io;

pub use self::xdp_driver::XdpSupport;
pub use crate::missing_capabilities::missing_capabilities;
pub use crate::receiver_options::queue_bytes;
pub use crate::socket_table::UDP_BUFFER_BYTES;

/// Checks that io_uring can be used, by creating and dropping the ring through which sockets are read.
pub fn check_io_uring() -> io::Result<()> {
    crate::io_uring_backend::Uring::new().map(drop)
}

/// Checks that AF_XDP can be used, by creating a socket and loading the XDP packet filter. Neither is
/// attached to an interface, because attaching can reset a network card.
pub fn check_af_xdp(jumbo: bool) -> io::Result<()> {
    #[cfg(feature = "af-xdp")]
    return crate::xdp::check_support(jumbo);
    #[cfg(not(feature = "af-xdp"))]
    {
        let _ = jumbo;
        Err(io::Error::other("this program was built without the af-xdp feature"))
    }
}
