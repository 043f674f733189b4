//! Maps large buffers, on hugepages where possible.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions};

const HUGEPAGE_BYTES: usize = 2 << 20;

/// Maps zeroed memory: on hugepages if enough are reserved, otherwise on ordinary pages.
pub fn map_memory(bytes: usize) -> io::Result<MmapMut> {
    let reserved = MmapOptions::new().len(bytes.next_multiple_of(HUGEPAGE_BYTES)).huge(None).map_anon();
    reserved.or_else(|_| map_unreserved_memory(bytes))
}

/// Maps zeroed memory on ordinary pages, which the kernel may merge into transparent hugepages.
pub(crate) fn map_unreserved_memory(bytes: usize) -> io::Result<MmapMut> {
    let map = MmapMut::map_anon(bytes.next_multiple_of(HUGEPAGE_BYTES))?;
    // The advice is only a hint, and fails if transparent hugepages are switched off.
    let _ = map.advise(Advice::HugePage);
    Ok(map)
}
