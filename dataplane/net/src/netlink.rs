//! Sends one netlink request to the kernel, and takes attributes from the reply.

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
    /// the attributes of the reply.
    pub fn request(&self, kind: u16, header: &[u8], attribute: Option<(u16, &[u8])>) -> io::Result<Vec<u8>> {
        let mut body = header.to_vec();
        if let Some((kind, value)) = attribute {
            put_attribute(&mut body, kind, value);
        }
        let mut request = Vec::from(((HEADER_BYTES + body.len()) as u32).to_ne_bytes());
        request.extend([kind, libc::NLM_F_REQUEST as u16, 0, 0, 0, 0].map(u16::to_ne_bytes).as_flattened());
        request.extend(body);
        (&self.0).write_all(&request)?;

        let mut reply = [0; 8192];
        let length = (&self.0).read(&mut reply)?;
        if reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
            let code = i32::from_ne_bytes(std::array::from_fn(|byte| reply[HEADER_BYTES + byte]));
            return Err(io::Error::from_raw_os_error(-code));
        }
        Ok(reply.get(HEADER_BYTES + header.len()..length).unwrap_or_default().to_vec())
    }

    /// Like [`Self::request`], but returns only the first `N` bytes of the attribute of type `wanted`.
    pub fn query<const N: usize>(
        &self,
        kind: u16,
        header: &[u8],
        argument: Option<(u16, &[u8])>,
        wanted: u16,
    ) -> io::Result<[u8; N]> {
        let reply = self.request(kind, header, argument)?;
        let value = attribute(&reply, wanted).and_then(<[u8]>::first_chunk);
        value.copied().ok_or(io::ErrorKind::InvalidData.into())
    }
}

pub fn put_attribute(out: &mut Vec<u8>, kind: u16, value: &[u8]) {
    out.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
    out.extend(value);
    out.resize(out.len().next_multiple_of(4), 0);
}

/// Returns the value of the first of `attributes` that is of type `wanted`.
pub fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    while let &[a, b, c, d, ..] = attributes {
        let length = usize::from(u16::from_ne_bytes([a, b])).max(4);
        if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == wanted {
            return attributes.get(4..length);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
    None
}
