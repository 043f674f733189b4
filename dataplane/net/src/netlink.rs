//! Sends one netlink request to the kernel, and takes one attribute from the reply.

use std::io::{self, Read, Write};

use socket2::{Domain, Socket, Type};

const HEADER_BYTES: usize = 16;

/// A netlink socket. It keeps to the network namespace in which it was opened.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open(protocol: i32) -> io::Result<Self> {
        Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(protocol.into())).map(Self)
    }

    /// Sends a message of type `kind`, made of the protocol's own `header` and at most one attribute. Returns
    /// the first `N` bytes of the reply's attribute of type `wanted`.
    pub fn query<const N: usize>(
        &self,
        kind: u16,
        header: &[u8],
        attribute: Option<(u16, &[u8])>,
        wanted: u16,
    ) -> io::Result<[u8; N]> {
        let mut body = header.to_vec();
        if let Some((kind, value)) = attribute {
            body.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
            body.extend(value);
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let mut request = Vec::from(((HEADER_BYTES + body.len()) as u32).to_ne_bytes());
        request.extend([kind, libc::NLM_F_REQUEST as u16, 0, 0, 0, 0].map(u16::to_ne_bytes).as_flattened());
        request.extend(body);
        (&self.0).write_all(&request)?;

        let mut reply = [0; 4096];
        let length = (&self.0).read(&mut reply)?;
        if reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
            let code = i32::from_ne_bytes(std::array::from_fn(|byte| reply[HEADER_BYTES + byte]));
            return Err(io::Error::from_raw_os_error(-code));
        }
        let mut rest = reply.get(HEADER_BYTES + header.len()..length).unwrap_or_default();
        while let [a, b, c, d, value @ ..] = rest {
            if let Some(value) = value.first_chunk().filter(|_| [*c, *d] == wanted.to_ne_bytes()) {
                return Ok(*value);
            }
            let length = usize::from(u16::from_ne_bytes([*a, *b])).max(4).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}
