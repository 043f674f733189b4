//! Extends a file on tmpfs with huge pages.
//!
//! Most of the cost of writing to tmpfs is allocating and accounting for each 4 KiB page. Unless it is
//! mounted with `huge=`, tmpfs uses huge pages only when `MADV_COLLAPSE` (Linux 6.1) asks for them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;

/// The size of a huge page.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The `libc` crate defines this only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;

/// Extends `file` with zeros, and puts `range` on huge pages. The range must be aligned to them, and must not
/// start before the end of the file. After an error, the file may have been extended with small pages.
pub fn extend(file: &File, range: Range<u64>) -> io::Result<()> {
    file.set_len(range.end)?;
    // The kernel makes a huge page only where there is a small one already.
    range.clone().step_by(HUGE_PAGE_BYTES).try_for_each(|offset| file.write_all_at(&[0], offset))?;
    let bytes = (range.end - range.start) as usize;
    // The file must be mapped at an aligned address, so it is mapped over part of a larger mapping.
    let mut addresses = MmapMut::map_anon(bytes + HUGE_PAGE_BYTES)?;
    let start = addresses.as_mut_ptr();
    let aligned = start.wrapping_add(start.align_offset(HUGE_PAGE_BYTES)).cast();
    let flags = libc::MAP_SHARED | libc::MAP_FIXED;
    let offset = range.start as libc::off_t;
    // SAFETY: both calls affect only addresses within `addresses`, which are never read or written, and which
    // are all unmapped when it is dropped.
    let is_done = unsafe {
        libc::mmap(aligned, bytes, libc::PROT_READ, flags, file.as_raw_fd(), offset) != libc::MAP_FAILED
            && libc::madvise(aligned, bytes, MADV_COLLAPSE) == 0
    };
    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
}
