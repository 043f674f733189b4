//! Appends bytes to a table's file or stream. An append to a file either succeeds completely or is undone.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use nix::sys::statvfs::fstatvfs;

pub struct Appender {
    file: File,
    /// Whether the output is a pipe or the like, where a write cannot be undone.
    is_stream: bool,
    /// When the output is a pipe or the like, the table's header, which is held back until the next append.
    unsent: Vec<u8>,
    length: u64,
    /// The CRC-32 of the whole file. `None` if the file already had data when it was opened, or has been
    /// truncated.
    checksum: Option<crc32fast::Hasher>,
    /// The disk space that an append must leave free.
    pub reserve_bytes: u64,
}

impl Appender {
    pub fn to_stream(file: File) -> Self {
        Self { file, is_stream: true, unsent: Vec::new(), length: 0, checksum: None, reserve_bytes: 0 }
    }

    pub fn to_file(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let checksum = (length == 0).then(crc32fast::Hasher::new);
        Ok(Self { file, is_stream: false, unsent: Vec::new(), length, checksum, reserve_bytes: 0 })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Appends the table's header. If the output is a pipe or the like, the header is held until the next
    /// append, because a write to a pipe can block or fail at any time.
    pub fn start(&mut self, header: Vec<u8>) -> io::Result<()> {
        if !self.is_stream {
            return self.append(&header);
        }
        self.length = header.len() as u64;
        self.unsent = header;
        Ok(())
    }

    pub fn append(&mut self, piece: &[u8]) -> io::Result<()> {
        if self.is_stream {
            self.file.write_all(&std::mem::take(&mut self.unsent))?;
            self.file.write_all(piece)?;
        } else {
            self.check_length()?;
            self.check_space(piece.len() as u64)?;
            if let Err(error) = self.file.write_all_at(piece, self.length) {
                return self.file.set_len(self.length).and(Err(error));
            }
        }
        self.length += piece.len() as u64;
        if let Some(checksum) = &mut self.checksum {
            checksum.update(piece);
        }
        Ok(())
    }

    /// Fails if another process has truncated the file. Writing at the old end would fill the gap with zeros.
    fn check_length(&self) -> io::Result<()> {
        if self.file.metadata()?.len() < self.length {
            return Err(io::Error::other("it has been truncated"));
        }
        Ok(())
    }

    fn check_space(&self, bytes: u64) -> io::Result<()> {
        if self.reserve_bytes == 0 || bytes == 0 {
            return Ok(());
        }
        let disk = fstatvfs(&self.file)?;
        let free = disk.blocks_available() * disk.fragment_size();
        if free >= self.reserve_bytes + bytes {
            return Ok(());
        }
        let why = format!("the disk is full, with {} MiB free", free >> 20);
        Err(io::Error::new(io::ErrorKind::StorageFull, why))
    }

    /// Truncates the file to `length` bytes, if it is longer.
    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        if length < self.length {
            self.check_length()?;
            self.file.set_len(length)?;
            self.length = length;
            self.checksum = None;
        }
        Ok(())
    }

    /// Waits until the file has reached the disk, and returns its CRC-32.
    pub fn sync(&self) -> io::Result<u32> {
        self.file.sync_data()?;
        if let Some(checksum) = &self.checksum {
            return Ok(checksum.clone().finalize());
        }
        self.check_length()?;
        // The file is read through its descriptor, because its path may have been removed.
        let mut file = &self.file;
        file.rewind()?;
        let (_, crc32) = readout_store::length_and_crc32(file.take(self.length))?;
        Ok(crc32)
    }
}
