//! A fast look-up table keyed by channel address.

use crate::PackedAddress;

/// A map from channel addresses to values. A look-up costs two memory loads.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressMap<T> {
    /// One table for each crate that is in use, indexed by ROC id. A table has an entry for each of the
    /// crate's 256 channels.
    crates: Vec<Option<Box<[Option<T>; 256]>>>,
}

impl<T> AddressMap<T> {
    /// Returns the value for a channel, if it has one.
    #[inline]
    pub fn get(&self, PackedAddress(address): PackedAddress) -> Option<&T> {
        self.crates.get(address as usize / 256)?.as_ref()?[address as usize % 256].as_ref()
    }

    /// Sets the value for a channel.
    pub fn insert(&mut self, PackedAddress(address): PackedAddress, value: T) {
        let roc = address as usize / 256;
        self.crates.resize_with(self.crates.len().max(roc + 1), || None);
        let channels = self.crates[roc].get_or_insert_with(|| Box::new([const { None }; 256]));
        channels[address as usize % 256] = Some(value);
    }
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { crates: Vec::new() }
    }
}
