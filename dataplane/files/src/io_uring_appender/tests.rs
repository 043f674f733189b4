//! Tests that the appender's file holds exactly what was appended, on each of its ways of writing.

use super::*;

/// Bytes in which no two words are equal, so that a misplaced block is noticed.
fn numbered_bytes(bytes: u32) -> Vec<u8> {
    (1..=bytes / 4).flat_map(u32::to_be_bytes).collect()
}

fn assert_appends_exactly(path: &Path, mut appender: FileAppender) {
    let bytes = numbered_bytes(40 << 20);
    let ends = [56, 4096, 4100, 20_000, 20_480, 500_001, 500_002, 30 << 20, (39 << 20) + 3, bytes.len()];
    let mut start = 0;
    for (records, end) in (1..).zip(ends) {
        let record = &bytes[start..end];
        if records % 2 == 0 {
            appender.append_bytes(record).unwrap();
        } else {
            let fill = |room: &mut [u8]| {
                room.fill(0xff);
                room[..record.len()].copy_from_slice(record);
                record.len()
            };
            appender.append_with(record.len() + 100, fill).unwrap();
        }
        appender.end_record(2);
        if records % 3 != 2 {
            appender.flush().unwrap();
            appender.start_sync().unwrap();
            let crc32 = crc32fast::hash(&bytes[..end]);
            assert_eq!(appender.written(), WholeRecords { bytes: end as u64, crc32, items: 2 * records });
            assert!(std::fs::read(path).unwrap()[..end] == bytes[..end], "after record {records}");
        }
        start = end;
    }
    appender.append_bytes(b"a record that never ends").unwrap();
    appender.truncate_and_sync().unwrap();
    assert!(std::fs::read(path).unwrap() == bytes);
    assert!(FileAppender::create(path, |_| {}).is_err());
}

#[test]
fn a_file_holds_its_whole_records_in_order_on_a_disk_and_in_memory() {
    for directory in [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")].map(Result::unwrap) {
        let path = directory.path().join("a");
        assert_appends_exactly(&path, FileAppender::create(&path, |_| {}).unwrap());
    }
}

#[test]
fn a_file_holds_its_whole_records_in_order_without_io_uring() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a");
    let queue = WriteQueue::create(&path, Box::new(|_| {})).unwrap().without_ring();
    assert_appends_exactly(&path, FileAppender::with_queue(queue).unwrap());
}

#[test]
fn a_file_on_nfs_or_lustre_is_written_only_through_the_page_cache() {
    for magic in [0x6969, 0x0bd0_0bd0] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a");
        let file = std::fs::File::create_new(&path).unwrap();
        let file_system = nix::sys::statfs::FsType(magic);
        let queue = WriteQueue::on_file_system(file, &path, file_system, Box::new(|_| {})).unwrap();
        assert!(queue.direct_file_for(BLOCK_BYTES, 0).is_none());
        assert_appends_exactly(&path, FileAppender::with_queue(queue).unwrap());
    }
}

#[test]
fn writes_are_finished_after_the_thread_that_started_them_has_exited() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a");
    let bytes = numbered_bytes(20 << 20);
    let mut appender = FileAppender::create(&path, |_| {}).unwrap();
    for record in bytes.chunks(7 << 20) {
        let append = || {
            appender.append_bytes(record).unwrap();
            appender.end_record(1);
            appender.start_sync().unwrap();
        };
        std::thread::scope(|scope| scope.spawn(append).join().unwrap());
    }
    appender.truncate_and_sync().unwrap();
    assert!(std::fs::read(path).unwrap() == bytes);
}
