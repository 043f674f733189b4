//! `top`: a running graph, in a terminal.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use readout_appliance::control::socket;
use readout_appliance::control::socket::Request;
use readout_appliance::exit::Exit;
use readout_appliance::monitor::screen::Screen;
use readout_appliance::status::Status;
use readout_console::sanitize;
use readout_console::stdout::Stdout;
use terminal_size::{Height, Width};

/// A terminal's codes for the top left corner, and for clearing the rest of a line and of the screen. They
/// change none of its modes, so there is nothing to put back after Ctrl-C.
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Args)]
pub struct Top {
    /// The socket of `readout run`
    #[arg(long, env = socket::VARIABLE, default_value = socket::DEFAULT, value_name = "PATH")]
    socket: PathBuf,
    /// The time over which rates are taken
    #[arg(long, default_value = "1", value_parser = super::seconds, value_name = "S")]
    interval: Duration,
    /// Print one screen, whole, and end. So it does wherever the output is not a terminal
    #[arg(long)]
    once: bool,
}

impl Top {
    pub fn run(self) -> Result<Exit> {
        let mut out = std::io::stdout();
        let mut before = self.look()?;
        if self.once || !out.is_terminal() {
            writeln!(Stdout, "{}", self.next(&mut before)?.join("\n"))?;
            return Ok(Exit::Done);
        }
        loop {
            // It outlasts a restart of the appliance. The time shows whether the screen has frozen.
            let mut lines =
                self.next(&mut before).unwrap_or_else(|error| vec![sanitize::one_line(&error.to_string())]);
            lines.insert(0, format!("readout   {:.0}", jiff::Timestamp::now()));
            out.write_all(fit(lines).as_bytes())?;
            out.flush()?;
        }
    }

    fn look(&self) -> Result<Status> {
        let answer: Result<String> = socket::ask(&self.socket, &Request::Snapshot)?.collect();
        Ok(serde_json::from_str(&answer?)?)
    }

    /// Waits for an interval, and shows what has happened since `before`.
    fn next(&self, before: &mut Status) -> Result<Vec<String>> {
        std::thread::sleep(self.interval);
        let now = self.look().inspect_err(|_| *before = Status::default())?;
        // An appliance that is younger than it was has counted from 0 again.
        let before_or_start = if now.uptime > before.uptime { &*before } else { &Status::default() };
        let lines = Screen { before: before_or_start, now: &now }.lines();
        *before = now;
        Ok(lines)
    }
}

/// What redraws the terminal with as much of `lines` as it holds.
fn fit(mut lines: Vec<String>) -> String {
    let (Width(width), Height(height)) = terminal_size::terminal_size().unwrap_or((Width(80), Height(24)));
    let width = usize::from(width);
    let height = usize::from(height);
    if lines.len() > height {
        let hidden = lines.drain(height - 1..).count();
        lines.push(format!("({hidden} more lines: --once shows everything)"));
    }
    // Clearing from the last column would rub out what is in it.
    let cut = |line: &String| line.chars().take(width - 1).chain(CLEAR_LINE.chars()).collect::<String>();
    format!("{HOME}{}{CLEAR_BELOW}", lines.iter().map(cut).collect::<Vec<_>>().join("\n"))
}
