//! Maps large buffers, on hugepages where possible.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions};

const HUGEPAGE_BYTES: usize = 2 << 20;

/// Maps zeroed memory: on hugepages if enough are reserved, otherwise on ordinary pages.
pub fn map_memory(bytes: usize) -> io::Result<MmapMut> {
    let mut options = MmapOptions::new();
    options.len(bytes.next_multiple_of(HUGEPAGE_BYTES));
    options.clone().huge(None).map_anon().or_else(|_| {
        let map = options.map_anon()?;
        // The advice is only a hint, and fails if transparent hugepages are switched off.
        let _ = map.advise(Advice::HugePage);
        Ok(map)
    })
}
