//! Threads that read the chunks of one large file in rotation, ahead of the thread that scans it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use readout_runtime::{Buffer, BytePool, spawn_cold};

/// The space before each chunk, into which the unscanned end of the previous chunk is copied. It holds a
/// frame of a full crate.
const HEADROOM_BYTES: usize = 512 << 10;
const CHUNK_BYTES: usize = 1536 << 10;
/// How many finished chunks each thread may have waiting.
const CHUNKS_AHEAD: usize = 2;
/// The size of each thread's pool. Only the part that the graph's batches occupy is ever touched.
const POOL_BYTES: usize = 96 << 20;
/// A smaller file is read in less time than it takes to start threads and give them memory.
const MIN_FILE_BYTES: u64 = 16 << 20;

/// Whether a file can be read ahead, and is large enough to gain from it.
pub fn is_worthwhile(file: &Metadata) -> bool {
    file.is_file() && file.len() >= MIN_FILE_BYTES
}

/// The chunks of a file, in order. When this is dropped, each thread ends after its current chunk.
pub struct ReadAhead {
    /// The chunks from each thread. Empty once the file's end has been reached.
    threads: Vec<Receiver<io::Result<Buffer>>>,
    chunks_taken: usize,
}

impl ReadAhead {
    /// Starts `count` threads that read `file` from `offset` on.
    pub fn start(file: File, offset: u64, count: usize) -> io::Result<Self> {
        let file = Arc::new(file);
        let mut threads = Vec::new();
        for index in 0..count {
            let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
            let file = Arc::clone(&file);
            let pool = BytePool::without_reserved_hugepages(POOL_BYTES)?;
            let offsets = (offset + (index * CHUNK_BYTES) as u64..).step_by(count * CHUNK_BYTES);
            spawn_cold("read", move || read_chunks(&file, offsets, pool, &sender))?;
            threads.push(receiver);
        }
        Ok(Self { threads, chunks_taken: 0 })
    }

    /// Waits for the next chunk. Returns `None` at the end of the file.
    pub fn next_chunk(&mut self) -> io::Result<Option<Buffer>> {
        let Some(index) = self.chunks_taken.checked_rem(self.threads.len()) else { return Ok(None) };
        let chunk = self.threads[index].recv().map_err(io::Error::other)??;
        self.chunks_taken += 1;
        // The first short chunk is the last. If the file is still growing, later chunks would not follow on.
        if chunk.room() > 0 {
            self.threads.clear();
        }
        Ok(Some(chunk))
    }
}

/// Reads and sends the chunks at `offsets`, until they are no longer wanted.
fn read_chunks(
    file: &File,
    offsets: impl Iterator<Item = u64>,
    mut pool: BytePool,
    chunks: &SyncSender<io::Result<Buffer>>,
) {
    for offset in offsets {
        if chunks.send(read_chunk(file, offset, &mut pool)).is_err() {
            return;
        }
    }
}

fn read_chunk(file: &File, mut offset: u64, pool: &mut BytePool) -> io::Result<Buffer> {
    let mut chunk = pool.reserve(HEADROOM_BYTES, CHUNK_BYTES);
    while chunk.room() > 0 {
        match chunk.read_with(CHUNK_BYTES, |room| file.read_at(room, offset))? {
            0 => break,
            count => offset += count as u64,
        }
    }
    Ok(chunk)
}
