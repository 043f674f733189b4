//! Chooses the statistics in which a card counts the packets that it had no buffer for, and adds up their
//! increases.
//!
//! A card can lack a buffer in two places. A receive queue runs out of descriptors when the host is slow,
//! which is what an empty AF_XDP fill ring causes in zero-copy mode. The port's own memory fills when the
//! card cannot pass packets on. A packet is dropped in one place only, so the two counts are added.
//!
//! The standard `rx_dropped` is never used. The kernel adds packets of unknown protocols and VLANs to it, and
//! some drivers add the packets that an AF_XDP socket refused, which the socket counts itself.

use std::collections::BTreeMap;

use super::statistics::{Table, value};

/// The standard statistic for packets that a device had no buffer for. `bnxt_en` sums its queues' there.
const STANDARD: &str = "rx_missed_errors";

/// The names that a driver has given to one counter. Only the first name that it has now is used.
type Names = &'static [&'static str];

/// The drivers whose [`STANDARD`] statistic leaves out some drops, at least in some kernels. Each has its own
/// counter for the queues, and one for the port.
const DRIVERS: [(&str, [Names; 2]); 5] = [
    ("ice", [&["rx_dropped"], &["rx_dropped.nic"]]),
    // Where this driver has `rx_missed_errors`, its `rx_dropped` counts packets dropped for other reasons.
    ("i40e", [&["rx_missed_errors", "rx_dropped"], &["port.rx_discards", "port.rx_dropped"]]),
    ("ixgbe", [&["rx_no_dma_resources"], &["rx_missed_errors"]]),
    ("mlx5_core", [&["rx_out_of_buffer"], &["rx_discards_phy"]]),
    ("sfc", [&["port_rx_nodesc_drops"], &["port_rx_overflow"]]),
];

/// The packets that a card has dropped since the first reading of its statistics.
pub struct DropCount {
    driver_counters: Option<[Names; 2]>,
    /// The latest value of each counter.
    latest: BTreeMap<&'static str, u64>,
    total: u64,
}

impl DropCount {
    pub fn new(driver: &str) -> Self {
        let driver_counters = DRIVERS.iter().find(|(name, _)| *name == driver).map(|(_, names)| *names);
        Self { driver_counters, latest: BTreeMap::new(), total: 0 }
    }

    /// Whether this count needs [`Self::add_driver`]. If not, it needs [`Self::add_standard`].
    pub fn uses_driver_statistics(&self) -> bool {
        self.driver_counters.is_some()
    }

    /// Takes a reading of the standard statistics.
    pub fn add_standard(&mut self, table: &Table) {
        self.add(table, &[STANDARD]);
    }

    /// Takes a reading of the driver's own statistics.
    pub fn add_driver(&mut self, table: &Table) {
        for names in self.driver_counters.into_iter().flatten() {
            self.add(table, names);
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    fn add(&mut self, table: &Table, names: Names) {
        // A driver may report nothing but zeros while its card restarts, and then the old values again.
        if table.iter().all(|(_, value)| *value == 0) {
            return;
        }
        if let Some((name, now)) = names.iter().find_map(|name| Some((*name, value(table, name)?)))
            && let Some(before) = self.latest.insert(name, now)
        {
            // A counter that has fallen was reset, and has counted from zero since.
            self.total += now.checked_sub(before).unwrap_or(now);
        }
    }
}

/// The names in these tables are from the drivers' source. The values are made up: no card was used.
#[cfg(test)]
mod tests {
    use super::*;

    /// Parses words such as `rx_packets=5`.
    fn table(text: &str) -> Table {
        let pairs = text.split_whitespace().map(|word| word.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
    }

    #[test]
    fn each_driver_s_drops_for_lack_of_buffers_are_counted_once() {
        // The queues drop 20 packets and the port drops 3. The statistics to leave out rise by hundreds.
        for (driver, rises) in [
            ("ice", "rx_dropped=20 rx_unknown_protocol=100 rx_alloc_fail=200 rx_dropped.nic=3"),
            ("i40e", "rx_dropped=100 rx_missed_errors=20 veb.rx_discards=200 port.rx_discards=3"),
            ("i40e", "rx_dropped=20 rx_unknown_protocol=100 rx_alloc_fail=200 port.rx_dropped=3"),
            ("ixgbe", "rx_dropped=100 rx_no_buffer_count=200 rx_missed_errors=3 rx_no_dma_resources=20"),
            ("mlx5_core", "rx_xdp_drop=100 rx_xsk_buff_alloc_err=200 rx_out_of_buffer=20 rx_discards_phy=3"),
            ("sfc", "port_rx_overflow=3 port_rx_nodesc_drops=20 rx_noskb_drops=100 rx_xdp_bad_drops=200"),
            ("bnxt_en", "rx_dropped=100 rx_errors=200 rx_missed_errors=23"),
            ("igb", "rx_dropped=100 rx_fifo_errors=200 rx_missed_errors=23"),
        ] {
            let mut count = DropCount::new(driver);
            let before: Table = table(rises).into_iter().map(|(name, _)| (name, 5000)).collect();
            let after: Table = table(rises).into_iter().map(|(name, rise)| (name, 5000 + rise)).collect();
            for reading in [&before, &after, &after] {
                match count.uses_driver_statistics() {
                    true => count.add_driver(reading),
                    false => count.add_standard(reading),
                }
            }
            assert_eq!(count.total(), 23, "{driver}: {rises}");
        }
    }

    #[test]
    fn a_reset_loses_no_count_and_invents_none() {
        let mut count = DropCount::new("mlx5_core");
        for (reading, total) in [
            ("rx_packets=0 rx_out_of_buffer=0 rx_discards_phy=0", 0),
            ("rx_packets=9 rx_out_of_buffer=900 rx_discards_phy=70", 0),
            ("rx_packets=9 rx_out_of_buffer=910 rx_discards_phy=70", 10),
            // The card restarts, and keeps its counts.
            ("rx_packets=0 rx_out_of_buffer=0 rx_discards_phy=0", 10),
            ("rx_packets=9 rx_out_of_buffer=911 rx_discards_phy=70", 11),
            // One counter is reset, and the other is not.
            ("rx_packets=9 rx_out_of_buffer=4 rx_discards_phy=72", 17),
            // Both are reset, and one then passes its old value.
            ("rx_packets=1 rx_out_of_buffer=0 rx_discards_phy=0", 17),
            ("rx_packets=9 rx_out_of_buffer=100 rx_discards_phy=0", 117),
            // A counter is absent from one reading.
            ("rx_packets=9 rx_discards_phy=1", 118),
            ("rx_packets=9 rx_out_of_buffer=102 rx_discards_phy=1", 120),
        ] {
            count.add_driver(&table(reading));
            assert_eq!(count.total(), total, "{reading}");
        }
    }
}
