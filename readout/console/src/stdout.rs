//! Standard output, where commands print their results.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::log;

/// A writer to standard output that discards everything once the pipe's reader has exited, as `head` does.
/// The command still does all its work, and its exit code reflects only that work.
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
    // When no events are requested, `poll` reports only an error or a hang-up.
    poll(&mut [PollFd::new(end.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
