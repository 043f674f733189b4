//! Finds the host's addresses on the VLANs of an interface.
//!
//! Most cards remove a packet's VLAN tag before XDP sees it. A reply then needs the tag that belongs to the
//! address that the packet was sent to.

use std::net::Ipv4Addr;

use nix::net::if_::if_nameindex;

use crate::card::ipv4_addresses;
use crate::netlink::{Netlink, attribute};

const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;

/// The four bytes that follow the MAC addresses of a tagged Ethernet frame.
pub type VlanTag = [u8; 4];

/// Returns each IPv4 address of a VLAN on the interface with index `parent`, with that VLAN's tag.
pub fn vlan_addresses(parent: u32) -> std::io::Result<Vec<(Ipv4Addr, VlanTag)>> {
    let netlink = Netlink::open(libc::NETLINK_ROUTE)?;
    let mut all = Vec::new();
    for interface in if_nameindex()?.iter() {
        // This is a `struct ifinfomsg` with only its index set.
        let mut header = [0; 16];
        header[4..8].copy_from_slice(&interface.index().to_ne_bytes());
        // The interface may have been removed since it was listed.
        let link = netlink.request(libc::RTM_GETLINK, &header, None).unwrap_or_default();
        if let Some(tag) = tag_of(&link, parent) {
            let addresses = ipv4_addresses(&interface.name().to_string_lossy());
            all.extend(addresses.into_iter().map(|address| (address, tag)));
        }
    }
    Ok(all)
}

/// Returns the tag of the link that has these netlink attributes, if it is a VLAN on `parent`.
fn tag_of(link: &[u8], parent: u32) -> Option<VlanTag> {
    let info = attribute(link, libc::IFLA_LINKINFO)?;
    let is_ours = attribute(link, libc::IFLA_LINK)? == parent.to_ne_bytes()
        && attribute(info, libc::IFLA_INFO_KIND)? == b"vlan\0";
    let data = attribute(info, libc::IFLA_INFO_DATA).filter(|_| is_ours)?;
    // The protocol is in network order, and the id in the host's.
    let [a, b] = *attribute(data, IFLA_VLAN_PROTOCOL)?.first_chunk()?;
    let [c, d] = u16::from_ne_bytes(*attribute(data, IFLA_VLAN_ID)?.first_chunk()?).to_be_bytes();
    Some([a, b, c, d])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::put_attribute;

    fn attributes(all: &[(u16, &[u8])]) -> Vec<u8> {
        let mut bytes = Vec::new();
        all.iter().for_each(|(kind, value)| put_attribute(&mut bytes, *kind, value));
        bytes
    }

    #[test]
    fn only_a_vlan_on_the_interface_has_a_tag() {
        const NESTED: u16 = 1 << 15;
        let link = |kind: &[u8]| {
            let data = attributes(&[(5, &[0x81, 0]), (1, &300_u16.to_ne_bytes())]);
            let info = attributes(&[(1, kind), (2 | NESTED, &data)]);
            attributes(&[(3, b"eth0.300\0"), (5, &7_u32.to_ne_bytes()), (18, &info)])
        };
        assert_eq!(tag_of(&link(b"vlan\0"), 7), Some([0x81, 0, 1, 44]));
        assert_eq!([tag_of(&link(b"vlan\0"), 8), tag_of(&link(b"macvlan\0"), 7)], [None, None]);
    }
}
