//! The end of a table's file or stream. A piece is appended to a file whole, or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use nix::sys::statvfs::fstatvfs;

pub struct Appender {
    file: File,
    /// Whether it is a pipe or the like, which cannot take back what it was given.
    is_stream: bool,
    /// A stream's heading, until there is more to send.
    unsent: Vec<u8>,
    length: u64,
    /// Of the whole file, as long as every byte of it has come through here.
    checksum: Option<crc32fast::Hasher>,
    /// The free space that it must leave on its disk.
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

    /// Appends the first piece. A stream gets nothing yet, since writing to it can wait or fail at any time.
    pub fn start(&mut self, heading: Vec<u8>) -> io::Result<()> {
        if !self.is_stream {
            return self.append(&heading);
        }
        self.length = heading.len() as u64;
        self.unsent = heading;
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
        self.checksum.iter_mut().for_each(|checksum| checksum.update(piece));
        Ok(())
    }

    /// Writing beyond the end of a file that someone has truncated would fill it with zeros.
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

    /// Takes off whatever follows the first `length` bytes.
    pub fn cut(&mut self, length: u64) -> io::Result<()> {
        if length < self.length {
            self.check_length()?;
            self.file.set_len(length)?;
            self.length = length;
            self.checksum = None;
        }
        Ok(())
    }

    /// Waits for a file to reach the disk, and returns its CRC-32.
    pub fn sync(&self) -> io::Result<u32> {
        self.file.sync_data()?;
        if let Some(checksum) = &self.checksum {
            return Ok(checksum.clone().finalize());
        }
        let mut checksum = crc32fast::Hasher::new();
        let mut buffer = vec![0; 1 << 20];
        for offset in (0..self.length).step_by(buffer.len()) {
            let piece = &mut buffer[..(self.length - offset).min(1 << 20) as usize];
            self.file.read_exact_at(piece, offset)?;
            checksum.update(piece);
        }
        Ok(checksum.finalize())
    }
}
