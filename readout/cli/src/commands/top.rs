//! `readout top`: shows a running graph's status in the terminal, and refreshes it.

mod screen_layout;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use readout_appliance::exit_codes::Exit;
use readout_appliance::operator_commands::socket;
use readout_appliance::operator_commands::socket::Request;
use readout_appliance::status::Status;
use readout_console::stdout::Stdout;
use readout_console::strip_control_characters;
use terminal_size::{Height, Width};

use self::screen_layout::Screen;

/// The escape code that moves the cursor to the top left corner. None of the codes used here changes a
/// terminal mode, so nothing has to be restored after Ctrl-C.
const CURSOR_HOME: &str = "\x1b[H";
/// The escape code that clears the rest of the line.
const CLEAR_LINE: &str = "\x1b[K";
/// The escape code that clears the rest of the screen.
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Args)]
pub struct Top {
    /// The control socket of the running `readout run`
    #[arg(long, env = socket::PATH_VARIABLE, default_value = socket::DEFAULT_PATH, value_name = "PATH")]
    socket: PathBuf,
    /// The time between refreshes, over which rates are averaged
    #[arg(long, default_value = "1", value_parser = crate::flags::parse_seconds, value_name = "S")]
    interval: Duration,
    /// Print one whole screen and exit. This is the default if the output is not a terminal
    #[arg(long)]
    once: bool,
}

impl Top {
    pub fn run(self) -> Result<Exit> {
        let mut out = std::io::stdout();
        let mut before = self.fetch_status()?;
        if self.once || !out.is_terminal() {
            writeln!(Stdout, "{}", self.next_screen(&mut before)?.join("\n"))?;
            return Ok(Exit::Done);
        }
        loop {
            // An error is shown and the loop goes on, so that `top` survives a restart of the appliance. The
            // clock in the first line shows that the screen is still being refreshed.
            let mut lines = self
                .next_screen(&mut before)
                .unwrap_or_else(|error| vec![strip_control_characters::one_line(&error.to_string())]);
            lines.insert(0, format!("readout   {:.0}", jiff::Timestamp::now()));
            out.write_all(redraw_text(lines).as_bytes())?;
            out.flush()?;
        }
    }

    fn fetch_status(&self) -> Result<Status> {
        let answer: Result<String> = socket::send_request(&self.socket, &Request::Snapshot)?.collect();
        Ok(serde_json::from_str(&answer?)?)
    }

    /// Sleeps for one interval, and returns the lines of a screen that shows what has changed since the
    /// status `before`. It then replaces `before` with the new status.
    fn next_screen(&self, before: &mut Status) -> Result<Vec<String>> {
        std::thread::sleep(self.interval);
        let now = self.fetch_status().inspect_err(|_| *before = Status::default())?;
        // If the uptime has gone down, the appliance has restarted, and its counters began again at 0.
        let before_or_start = if now.uptime > before.uptime { &*before } else { &Status::default() };
        let lines = Screen { before: before_or_start, now: &now }.lines();
        *before = now;
        Ok(lines)
    }
}

/// Returns the text and escape codes that redraw the terminal with as much of `lines` as fits.
fn redraw_text(mut lines: Vec<String>) -> String {
    let (Width(width), Height(height)) = terminal_size::terminal_size().unwrap_or((Width(80), Height(24)));
    let width = usize::from(width);
    let height = usize::from(height);
    if lines.len() > height {
        let hidden = lines.drain(height - 1..).count();
        lines.push(format!("({hidden} more lines: --once shows everything)"));
    }
    // Leave the last column empty, because `CLEAR_LINE` would erase a character that was printed there.
    let cut = |line: &String| line.chars().take(width - 1).chain(CLEAR_LINE.chars()).collect::<String>();
    format!("{CURSOR_HOME}{}{CLEAR_BELOW}", lines.iter().map(cut).collect::<Vec<_>>().join("\n"))
}
