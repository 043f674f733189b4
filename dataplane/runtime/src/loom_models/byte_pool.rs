//! A model of the byte pool's pages, which one thread fills and other threads release.

use std::sync::Arc;

use super::{Outcomes, RaceChecked, check_bounded, spawn};
use crate::BytePool;
use crate::byte_pool::PAGE_BYTES;

#[test]
fn a_page_is_reused_only_after_every_record_in_it_has_been_released() {
    static WHOLE_PAGE: [u8; PAGE_BYTES] = [9; PAGE_BYTES];
    let reused = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&reused);
    check_bounded(3, move || {
        let mut pool = BytePool::new(1).unwrap();
        let records = [1, 2].map(|byte| (pool.store(&[byte]), byte));
        let first_page = records[0].0.as_ptr().addr();
        // loom cannot see accesses to mapped memory. So each access to the first page is mirrored by an
        // access to this variable, which loom checks for races.
        let first_page_cell = Arc::new(RaceChecked::default());
        let readers = records.map(|(record, byte)| {
            let cell = Arc::clone(&first_page_cell);
            spawn(move || assert_eq!((&*record, cell.0.get()), (&[byte][..], 0)))
        });

        // This record does not fit beside the first two, so the pool releases their page and leases another.
        let large = pool.store(&WHOLE_PAGE);
        let is_reused = large.as_ptr().addr() == first_page;
        outcomes.add(is_reused);
        if is_reused {
            first_page_cell.0.set(9);
        }
        for reader in readers {
            reader.join().unwrap();
        }

        // `large` holds one of the two lowest pages, and the other must now be free.
        let free_page = if is_reused { first_page + PAGE_BYTES } else { first_page };
        assert_eq!(pool.store(&[3]).as_ptr().addr(), free_page);
        assert_eq!(large[..2], [9, 9]);
    });
    reused.assert_both_occurred();
}
