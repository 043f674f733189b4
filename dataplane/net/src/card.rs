//! What a network card reports about itself: its queues, its NUMA node and the packets that it has dropped.
//!
//! Interfaces are looked up through sockets, in the calling thread's network namespace. `/sys/class/net` is
//! not used, because it may show another namespace.

mod drop_counters;
mod drop_watcher;
pub(crate) mod interface_ioctls;
mod statistics;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};

pub use self::drop_watcher::DropWatcher;
use self::interface_ioctls::Ioctls;

/// The number of an interface's receive queues. Returns `None` if there is no such interface.
pub fn receive_queues(interface: &str) -> Option<u32> {
    Ioctls::open(interface).ok().map(|ioctls| ioctls.receive_queues())
}

/// The cores of the card's NUMA node, in rising order. Returns `None` for a virtual device, or if the node is
/// unknown, as it is on most hosts that have only one.
pub fn local_cores(interface: &str) -> Option<Vec<usize>> {
    let driver = Ioctls::open(interface).ok()?.driver().ok()?;
    cores_of_device(&Path::new("/sys/bus/pci/devices").join(driver.bus_address))
}

/// The cores of the NUMA node of the PCI device that has this folder in /sys.
fn cores_of_device(folder: &Path) -> Option<Vec<usize>> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    // An unknown node is -1, and `local_cpulist` then lists every core.
    read("numa_node")?.trim().parse::<u32>().ok()?;
    parse_core_list(&read("local_cpulist")?).filter(|cores| !cores.is_empty())
}

/// Parses a list of cores as the kernel prints it, such as `0-3,8`.
pub fn parse_core_list(text: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for part in text.trim().split_terminator(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cores.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

/// An interface's IPv4 addresses, the primary one first.
pub fn ipv4_addresses(interface: &str) -> Vec<Ipv4Addr> {
    let index = |name: &str| if_nametoindex(name.split(':').next()?).ok();
    let own =
        getifaddrs().into_iter().flatten().filter(|entry| index(&entry.interface_name) == index(interface));
    own.filter_map(|entry| Some(entry.address?.as_sockaddr_in()?.ip())).collect()
}

/// The name of the interface that has `address`. Returns `None` if none has it, as for `0.0.0.0`.
pub fn interface_with_address(address: IpAddr) -> Option<String> {
    let address = address.to_canonical();
    let has_address = |entry: &InterfaceAddress| match (address, &entry.address) {
        _ if address.is_loopback() => entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
        (IpAddr::V4(ip), Some(own)) => own.as_sockaddr_in().is_some_and(|own| own.ip() == ip),
        (IpAddr::V6(ip), Some(own)) => own.as_sockaddr_in6().is_some_and(|own| own.ip() == ip),
        (_, None) => false,
    };
    let label = getifaddrs().ok()?.find(has_address)?.interface_name;
    // An address may have a label such as `eth0:1`.
    label.split(':').next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::namespace_testbed::Testbed;

    #[test]
    fn a_card_has_local_cores_only_if_its_node_is_known() {
        let folder = tempfile::tempdir().unwrap();
        let cores = |node, list| {
            fs::write(folder.path().join("numa_node"), node).unwrap();
            fs::write(folder.path().join("local_cpulist"), list).unwrap();
            cores_of_device(folder.path())
        };
        assert_eq!(cores("1\n", "4-6,12\n"), Some(vec![4, 5, 6, 12]));
        assert_eq!(cores("-1\n", "0-15\n"), None);
        assert_eq!(cores("2\n", "\n"), None);
        assert_eq!(cores("0\n", "0-x\n"), None);
    }

    #[test]
    #[ignore = "needs root"]
    fn interfaces_are_looked_up_in_the_caller_s_namespace() {
        let testbed = Testbed::new(2, 3).unwrap();
        testbed.receiver.ip("address add 192.0.2.99/32 dev vtp0 label vtp0:1").unwrap();
        let check = || {
            assert_eq!(["vtp1", "lo", "vtp2"].map(receive_queues), [Some(3), Some(1), None]);
            assert_eq!(["vtp1", "lo", "vtp2"].map(local_cores), [None, None, None]);
            assert_eq!(ipv4_addresses("vtp0"), [Testbed::address(0), Ipv4Addr::new(192, 0, 2, 99)]);
            for (address, name) in [
                ("192.0.2.5", Some("vtp1")),
                ("::ffff:192.0.2.5", Some("vtp1")),
                ("192.0.2.99", Some("vtp0")),
                ("127.0.0.2", Some("lo")),
                ("192.0.2.6", None),
                ("0.0.0.0", None),
            ] {
                assert_eq!(interface_with_address(address.parse().unwrap()).as_deref(), name, "{address}");
            }
        };
        testbed.receiver.run(check).unwrap();
    }
}
