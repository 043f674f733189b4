//! The log's writer thread, which is the only thread that blocks on standard error. It also draws the
//! progress bar, so that log lines cannot garble the bar.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use nix::errno::Errno;

use super::queue::{ByteProgress, Queue, Task};

const BAR: &str = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

pub fn run(queue: &Queue) {
    // A bar draws itself only on a terminal, and is cleared when it is dropped.
    let mut bar: Option<ProgressBar> = None;
    loop {
        let text = match queue.take() {
            Task::Write(text) => text,
            Task::ReportLoss(lines) => {
                format!(
                    "warning: {lines} lines were left out here, because standard error was not being read\n"
                )
            }
            Task::ShowProgress(Some(ByteProgress { done, total })) => {
                bar.get_or_insert_with(|| new_bar(total)).set_position(done);
                continue;
            }
            Task::ShowProgress(None) => {
                bar = None;
                continue;
            }
        };
        match &bar {
            Some(bar) => bar.suspend(|| write(text.as_bytes(), queue)),
            None => write(text.as_bytes(), queue),
        }
    }
}

fn new_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style)
}

/// Writes to standard error in small pieces, so that a slow reader is not mistaken for a stalled one.
fn write(mut bytes: &[u8], queue: &Queue) {
    while !bytes.is_empty() {
        match nix::unistd::write(std::io::stderr(), &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
            Ok(length @ 1..) => {
                bytes = &bytes[length..];
                queue.note_progress();
            }
            // Wait and retry: another program that shares the terminal or pipe may have made it non-blocking.
            Err(Errno::EAGAIN | Errno::EINTR) => std::thread::sleep(Duration::from_millis(10)),
            // The text is discarded: a broken standard error must not stop data taking.
            Ok(0) | Err(_) => return,
        }
    }
}
