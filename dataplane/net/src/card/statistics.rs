//! Reads an interface's statistics: the standard ones that `ip -s -s link` shows, and the driver's own, which
//! `ethtool -S` shows.

use std::io;

use super::interface_ioctls::Ioctls;
use crate::netlink::Netlink;

/// The netlink message `RTM_GETSTATS`.
const GET_STATISTICS: u16 = 94;
/// The netlink attribute that holds a `struct rtnl_link_stats64`, from `linux/if_link.h`.
const STATS_LINK_64: u16 = 1;
/// The first fields of that structure.
const STANDARD_NAMES: [&str; 16] = [
    "rx_packets",
    "tx_packets",
    "rx_bytes",
    "tx_bytes",
    "rx_errors",
    "tx_errors",
    "rx_dropped",
    "tx_dropped",
    "multicast",
    "collisions",
    "rx_length_errors",
    "rx_over_errors",
    "rx_crc_errors",
    "rx_frame_errors",
    "rx_fifo_errors",
    "rx_missed_errors",
];

/// The name and value of each statistic.
pub type Table = Vec<(String, u64)>;

/// Reads the statistics of one interface, from any thread.
pub struct Statistics {
    ioctls: Ioctls,
    netlink: Netlink,
    /// The names of the driver's statistics. They are read again only when their number changes.
    names: Vec<String>,
}

impl Statistics {
    pub fn open(interface: &str) -> io::Result<Self> {
        let ioctls = Ioctls::open(interface)?;
        Ok(Self { ioctls, netlink: Netlink::open(libc::NETLINK_ROUTE)?, names: Vec::new() })
    }

    /// The driver's name, which is empty if the interface does not give one.
    pub fn driver_name(&self) -> String {
        self.ioctls.driver().map(|driver| driver.name).unwrap_or_default()
    }

    pub fn standard(&self) -> io::Result<Table> {
        // The header is a `struct if_stats_msg`: any address family, the interface and the wanted attribute.
        let header = [0, self.ioctls.index, 1 << (STATS_LINK_64 - 1)].map(u32::to_ne_bytes);
        let reply: [u8; 8 * STANDARD_NAMES.len()] =
            self.netlink.query(GET_STATISTICS, header.as_flattened(), None, STATS_LINK_64)?;
        let values = reply.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        Ok(STANDARD_NAMES.into_iter().map(str::to_owned).zip(values).collect())
    }

    /// This may wait for the card's firmware.
    pub fn of_driver(&mut self) -> io::Result<Table> {
        let count = self.ioctls.driver()?.statistics;
        if self.names.len() != count as usize {
            self.names = self.ioctls.statistic_names(count)?;
        }
        Ok(self.names.iter().cloned().zip(self.ioctls.statistic_values(count)?).collect())
    }
}

/// The value of the statistic called `name`.
pub fn value(table: &Table, name: &str) -> Option<u64> {
    table.iter().find(|(present, _)| present == name).map(|(_, value)| *value)
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::process::Command;

    use super::*;
    use crate::card::drop_counters::DropCount;
    use crate::namespace_testbed::Testbed;

    #[test]
    #[ignore = "needs root"]
    fn a_veth_s_statistics_are_read_and_its_drops_are_not_a_card_s() {
        let testbed = Testbed::new(1, 3).unwrap();
        let mut statistics = testbed.receiver.run(|| Statistics::open("vtp0")).unwrap().unwrap();
        assert_eq!(statistics.driver_name(), "veth");
        // The number of a veth's statistics depends on its queues.
        for queues in ["1", "3"] {
            let ethtool = |arguments: &[&str]| {
                let output = testbed.receiver.run(|| Command::new("ethtool").args(arguments).output());
                String::from_utf8(output.unwrap().unwrap().stdout).unwrap()
            };
            ethtool(&["-L", "vtp0", "rx", queues]);
            let table = statistics.of_driver().unwrap();
            let lines: Vec<_> = table.iter().map(|(name, value)| format!("{name}: {value}")).collect();
            assert_eq!(lines, Vec::from_iter(ethtool(&["-S", "vtp0"]).lines().skip(1).map(str::trim)));
            assert_eq!(value(&table, "rx_queue_2_drops").is_some(), queues == "3");
        }

        let socket = testbed.sender.run(|| UdpSocket::bind("192.0.2.2:0")).unwrap().unwrap();
        let send = |bytes| socket.send_to(&vec![0; bytes], (Testbed::address(0), 7001)).unwrap();
        let mut count = DropCount::new("veth");
        testbed.receiver.ip("link set vtp0 mtu 1500").unwrap();
        send(4000);
        let before = statistics.standard().unwrap();
        count.add_standard(&before);
        for _ in 0..5 {
            send(4000);
        }
        let after = statistics.standard().unwrap();
        count.add_standard(&after);
        assert!(value(&after, "rx_dropped").unwrap() >= value(&before, "rx_dropped").unwrap() + 5);
        assert_eq!(count.total(), 0);
    }
}
