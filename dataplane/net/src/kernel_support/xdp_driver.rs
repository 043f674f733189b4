//! Queries a network driver's XDP features through generic netlink. The constants are from `linux/netdev.h`.

use std::io;

use crate::netlink::Netlink;

const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;
const DEV_XDP_ZC_MAX_SEGS: u16 = 4;

const ACT_REDIRECT: u8 = 1;
const ACT_XSK_ZEROCOPY: u8 = 3;
const ACT_RX_SG: u8 = 5;

/// The XDP features that an interface's driver implements itself, without the kernel's generic mode.
#[derive(Clone, Copy, Debug)]
pub struct XdpSupport {
    /// The driver can redirect packets to an AF_XDP socket.
    pub native: bool,
    /// The driver can redirect packets that span several buffers.
    pub jumbo: bool,
    /// The driver can receive straight into this process's memory.
    pub zero_copy: bool,
    /// It can do so with packets that span several buffers. Otherwise the kernel copies at a jumbo MTU.
    pub jumbo_zero_copy: bool,
}

impl XdpSupport {
    /// Queries the interface with this index. This needs Linux 6.3 or later.
    pub fn of(index: u32) -> io::Result<Self> {
        let netlink = Netlink::open(libc::NETLINK_GENERIC)?;
        // A generic netlink header has the command, the protocol's version and two reserved bytes.
        let header = |command| [command, 1, 0, 0];
        let family = u16::from_ne_bytes(netlink.query(
            libc::GENL_ID_CTRL as u16,
            &header(libc::CTRL_CMD_GETFAMILY as u8),
            Some((libc::CTRL_ATTR_FAMILY_NAME as u16, b"netdev\0")),
            libc::CTRL_ATTR_FAMILY_ID as u16,
        )?);
        let device = (DEV_IFINDEX, &index.to_ne_bytes()[..]);
        let features = netlink.query(family, &header(DEV_GET), Some(device), DEV_XDP_FEATURES)?;
        let has = |bit: u8| u64::from_ne_bytes(features) >> bit & 1 == 1;
        let segments = netlink.query(family, &header(DEV_GET), Some(device), DEV_XDP_ZC_MAX_SEGS);
        Ok(Self {
            native: has(ACT_REDIRECT),
            jumbo: has(ACT_RX_SG),
            zero_copy: has(ACT_XSK_ZEROCOPY),
            jumbo_zero_copy: segments.is_ok_and(|count| u32::from_ne_bytes(count) > 1),
        })
    }
}
