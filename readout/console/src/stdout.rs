//! Standard output, for what commands print themselves.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::log;

/// Once its reader has gone, as `head` does, it discards the rest. The command still does all its work, and
/// its exit code is that of the work.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        log::wait_for_queued_lines();
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, discarded: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(discarded),
        result => result,
    }
}

/// Whether the other end of a pipe or a socket has been closed.
pub fn is_closed(end: impl AsFd) -> bool {
    // With no events asked for, only an error or a hang-up is reported.
    poll(&mut [PollFd::new(end.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
