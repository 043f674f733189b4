//! What a driver says of its XDP, through generic netlink. The numbers are those of `linux/netdev.h`.

use std::io::{self, Read, Write};

use socket2::{Domain, Socket, Type};

const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;

const ACT_REDIRECT: u8 = 1;
const ACT_XSK_ZEROCOPY: u8 = 3;
const ACT_RX_SG: u8 = 5;

/// Netlink's header, and generic netlink's.
const HEADER_BYTES: usize = 16 + 4;

/// What an interface's driver can do itself, and need not leave to the kernel's generic mode.
#[derive(Clone, Copy, Debug)]
pub struct XdpSupport {
    /// It can steer packets to a socket.
    pub native: bool,
    /// Also those that span several buffers.
    pub jumbo: bool,
    /// It can receive straight into our memory.
    pub zero_copy: bool,
}

impl XdpSupport {
    /// Asks about the interface with this index. Linux can answer from 6.3 on.
    pub fn of(index: u32) -> io::Result<Self> {
        let socket =
            Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_GENERIC.into()))?;
        let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..]);
        let control = libc::GENL_ID_CTRL as u16;
        let command = libc::CTRL_CMD_GETFAMILY as u8;
        let family =
            u16::from_ne_bytes(ask(&socket, control, command, name, libc::CTRL_ATTR_FAMILY_ID as u16)?);
        let features = ask(&socket, family, DEV_GET, (DEV_IFINDEX, &index.to_ne_bytes()), DEV_XDP_FEATURES)?;
        let has = |bit: u8| u64::from_ne_bytes(features) >> bit & 1 == 1;
        Ok(Self { native: has(ACT_REDIRECT), jumbo: has(ACT_RX_SG), zero_copy: has(ACT_XSK_ZEROCOPY) })
    }
}

/// Sends a command with one attribute, and returns the `wanted` one of the answer.
fn ask<const N: usize>(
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

    let mut answer = [0; 4096];
    let length = socket.read(&mut answer)?;
    if answer[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(std::array::from_fn(|at| {
            answer[16 + at]
        }))));
    }
    let mut rest = answer.get(HEADER_BYTES..length).unwrap_or_default();
    while let [a, b, c, d, value @ ..] = rest {
        if let Some(value) = value.first_chunk().filter(|_| [*c, *d] == wanted.to_ne_bytes()) {
            return Ok(*value);
        }
        let length = usize::from(u16::from_ne_bytes([*a, *b])).max(4).next_multiple_of(4);
        rest = rest.get(length..).unwrap_or_default();
    }
    Err(io::ErrorKind::InvalidData.into())
}
