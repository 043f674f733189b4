//! Queries a network driver's XDP features through generic netlink. The constants are from `linux/netdev.h`.

use std::io::{self, Read, Write};

use socket2::{Domain, Socket, Type};

const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;

const ACT_REDIRECT: u8 = 1;
const ACT_XSK_ZEROCOPY: u8 = 3;
const ACT_RX_SG: u8 = 5;

/// The combined size of the netlink header and the generic netlink header.
const HEADER_BYTES: usize = 16 + 4;

/// The XDP features that an interface's driver implements itself, without the kernel's generic mode.
#[derive(Clone, Copy, Debug)]
pub struct XdpSupport {
    /// The driver can redirect packets to an AF_XDP socket.
    pub native: bool,
    /// The driver can redirect packets that span several buffers.
    pub jumbo: bool,
    /// The driver can receive straight into this process's memory.
    pub zero_copy: bool,
}

impl XdpSupport {
    /// Queries the interface with this index. This needs Linux 6.3 or later.
    pub fn of(index: u32) -> io::Result<Self> {
        let socket =
            Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_GENERIC.into()))?;
        let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..]);
        let control = libc::GENL_ID_CTRL as u16;
        let command = libc::CTRL_CMD_GETFAMILY as u8;
        let family =
            u16::from_ne_bytes(query(&socket, control, command, name, libc::CTRL_ATTR_FAMILY_ID as u16)?);
        let features =
            query(&socket, family, DEV_GET, (DEV_IFINDEX, &index.to_ne_bytes()), DEV_XDP_FEATURES)?;
        let has = |bit: u8| u64::from_ne_bytes(features) >> bit & 1 == 1;
        Ok(Self { native: has(ACT_REDIRECT), jumbo: has(ACT_RX_SG), zero_copy: has(ACT_XSK_ZEROCOPY) })
    }
}

/// Sends a netlink command with one attribute, and returns the value of the reply's attribute of type
/// `wanted`.
fn query<const N: usize>(
    mut socket: &Socket,
    family: u16,
    command: u8,
    (kind, value): (u16, &[u8]),
    wanted: u16,
) -> io::Result<[u8; N]> {
    let length = HEADER_BYTES + 4 + value.len().next_multiple_of(4);
    let mut request = Vec::from((length as u32).to_ne_bytes());
    request.extend([family, libc::NLM_F_REQUEST as u16, 0, 0, 0, 0].map(u16::to_ne_bytes).as_flattened());
    request.extend([command, 1, 0, 0]);
    request.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
    request.extend(value);
    request.resize(length, 0);
    socket.write_all(&request)?;

    let mut reply = [0; 4096];
    let length = socket.read(&mut reply)?;
    if reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
        let code = i32::from_ne_bytes(std::array::from_fn(|byte| reply[16 + byte]));
        return Err(io::Error::from_raw_os_error(-code));
    }
    let mut rest = reply.get(HEADER_BYTES..length).unwrap_or_default();
    while let [a, b, c, d, value @ ..] = rest {
        if let Some(value) = value.first_chunk().filter(|_| [*c, *d] == wanted.to_ne_bytes()) {
            return Ok(*value);
        }
        let length = usize::from(u16::from_ne_bytes([*a, *b])).max(4).next_multiple_of(4);
        rest = rest.get(length..).unwrap_or_default();
    }
    Err(io::ErrorKind::InvalidData.into())
}
