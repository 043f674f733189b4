//! `readout inspect`: prints a summary of a data file's format, control events, frames and links.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use readout_appliance::exit_codes::Exit;
use readout_console::log;
use readout_files::{ReadItem, Reader};
use readout_receive::recorded_files;
use readout_store::Role;
use readout_wire::block_headers::Compression;
use readout_wire::control_event::Control;
use readout_wire::hit_word::Port;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{LinkId, Module, TimeSlice};
use readout_wire::{ByteOrder, FRAME_NS, Words};

/// The limit on the length of each list in the summary, so that neither memory nor the output grows with the
/// file.
const MAX_LISTED: usize = 64;

#[derive(Args)]
pub struct Inspect {
    /// EVIO 4 or 6, a saved link stream, pcap or pcapng; or a run's directory
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Inspect {
    pub fn run(self) -> Result<Exit> {
        let mut exit = Exit::Done;
        for path in &self.expand()? {
            let summary =
                FileSummary::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            write!(readout_console::stdout::Stdout, "{}\n{summary}", path.display())?;
            for text in &summary.damage {
                log::warn!("{}, {text}", path.display());
                exit = Exit::Damaged;
            }
        }
        Ok(exit)
    }

    /// Returns the files to inspect, with each run's directory replaced by the files that the recorder wrote
    /// in it.
    fn expand(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for path in &self.files {
            let before = paths.len();
            let roles = Role::RECORDED.map(|(role, _)| role).into_iter().chain([Role::Triggered]);
            for role in roles.filter(|_| path.is_dir()) {
                paths.extend(
                    recorded_files(path, role).with_context(|| format!("cannot read {}", path.display()))?,
                );
            }
            if paths.len() == before {
                paths.push(path.clone());
            }
        }
        Ok(paths)
    }
}

#[derive(Default)]
struct LinkSummary {
    slices: u64,
    /// For each payload port: the kind of data words that it sends, such as FADC250 hits, and their count.
    ports: BTreeMap<Port, (&'static str, u64)>,
}

/// The summary of one file.
#[derive(Default)]
struct FileSummary {
    bytes: u64,
    /// Descriptions of the file's format. Each has a rank, which gives the order in which they are printed.
    format_tags: BTreeSet<(u8, &'static str)>,
    controls: Vec<String>,
    other_events: u64,
    /// The timestamp and frame number of the earliest slice and of the latest.
    span: Option<[(u64, u32); 2]>,
    links: BTreeMap<LinkId, LinkSummary>,
    damage: Vec<String>,
}

impl FileSummary {
    fn read(path: &Path) -> Result<Self> {
        let mut reader = Reader::open(path)?;
        let mut summary = Self::default();
        let bar = ProgressBar::new(path.metadata()?.len())
            .with_style(ProgressStyle::with_template("{wide_bar} {eta} left")?);
        while reader.read(|item| summary.add_item(item))? {
            bar.set_position(reader.position());
        }
        bar.finish_and_clear();
        if let Some(fault) = reader.unusable_reason() {
            bail!(fault);
        }
        summary.format_tags.extend(reader.is_capture().then_some((0, "packet capture")));
        Ok(Self { bytes: reader.position(), ..summary })
    }

    fn add_item(&mut self, item: ReadItem<'_>) {
        let ReadItem::Token { sender, offset, token } = item else { return };
        match token {
            Token::Block(block) | Token::Compressed(block, _) => {
                self.format_tags.insert((2, if block.version == 4 { "EVIO 4" } else { "EVIO 6" }));
                self.format_tags
                    .insert((3, if block.order == ByteOrder::Big { "big-endian" } else { "little-endian" }));
                let method = block.compressed.map(|compressed| {
                    if compressed.compression == Compression::Lz4 { "LZ4" } else { "gzip" }
                });
                self.format_tags.extend(method.map(|method| (4, method)));
            }
            Token::Handshake(_) => self.format_tags.extend([(1, "TCP link stream")]),
            Token::Frame(_) => self.format_tags.extend([(5, "aggregated frames")]),
            Token::Slice(slice) => self.add_slice(&slice),
            Token::Legacy(frame) => {
                self.format_tags.insert((1, "legacy 2020-22 link stream"));
                let mut bytes = Vec::new();
                frame.write_slice(&mut bytes, FRAME_NS);
                if let Ok(slice) = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big)) {
                    self.add_slice(&slice);
                }
            }
            Token::Control(control, _) if self.controls.len() < MAX_LISTED => {
                self.controls.push(match control {
                    Control::Prestart { run } => format!("Prestart (run {run})"),
                    Control::End { frames, .. } => format!("End ({frames} frames sent)"),
                    other => format!("{other:?}"),
                });
                self.controls.dedup();
            }
            Token::Other => self.other_events += 1,
            Token::Damage(damage) if !sender.is_stranger && self.damage.len() < MAX_LISTED => {
                self.damage.push(format!("byte offset {offset}: skipped {damage}"));
            }
            Token::Preamble | Token::Control(..) | Token::Damage(_) => {}
        }
    }

    fn add_slice(&mut self, slice: &TimeSlice<'_>) {
        if slice.is_filler()
            || (self.links.len() >= 2 * MAX_LISTED && !self.links.contains_key(&slice.link()))
        {
            return;
        }
        let time = (slice.timestamp_ns(), slice.frame());
        self.span = Some(self.span.map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
        let link = self.links.entry(slice.link()).or_default();
        link.slices += 1;
        for (port, payload) in slice.payloads().filter_map(|payload| Some((Port::new(payload.tag)?, payload)))
        {
            let kind = || match slice.module(port) {
                Module::Fadc | Module::PresumedFadc => "FADC250 hits",
                Module::Dcrb => "DCRB words",
                Module::Unknown => "words of an unknown module",
            };
            link.ports.entry(port).or_insert_with(|| (kind(), 0)).1 += payload.hits.len() as u64;
        }
    }
}

impl fmt::Display for FileSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_tags: String = self.format_tags.iter().map(|(_, name)| format!("{name}, ")).collect();
        writeln!(f, "  format   {format_tags}{}", HumanBytes(self.bytes))?;
        writeln!(
            f,
            "  control  {}",
            if self.controls.is_empty() { "none".to_owned() } else { self.controls.join(", ") }
        )?;
        if self.other_events > 0 {
            writeln!(f, "  other    {} events that are not streaming data", self.other_events)?;
        }
        if let Some([(from_ns, first), (to_ns, last)]) = self.span {
            let length = (to_ns - from_ns)
                .checked_div(last.wrapping_sub(first).into())
                .map(|ns| format!(", {ns} ns each"));
            let from = from_ns as f64 / 1e9;
            let to = to_ns as f64 / 1e9;
            writeln!(
                f,
                "  frames   {first} to {last}, at {from:.6} to {to:.6} s{}",
                length.unwrap_or_default()
            )?;
        }
        for (id, link) in &self.links {
            writeln!(f, "  {id}: {} slices", link.slices)?;
            for (port, (kind, words)) in &link.ports {
                writeln!(f, "    port {:2} (slot {:2}) {words:12} {kind}", port.number(), port.slot().0)?;
            }
        }
        Ok(())
    }
}
