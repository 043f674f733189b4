//! `--replay`: reads time slices from files, and sends them again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use readout_files::{ReadItem, Reader};
use readout_wire::control_event::Control;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{LinkId, Status, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::paced_sender::Sender;
use crate::{Options, Truth};

/// A replay pauses for each gap in the recorded data, but for at most this many frames, which is about a
/// second.
const MAX_PAUSE_FRAMES: u64 = 15_000;

/// Identifies a link in the files that are being replayed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LinkKey {
    Id(LinkId),
    /// A link in the legacy VTP format is identified by its connection, because its empty frames carry no ROC
    /// id.
    LegacyConnection(u64),
}

enum Item<'a> {
    Slice(LinkKey, TimeSlice<'a>),
    Control(Control),
    Damage(String),
}

/// Calls `visit` with each slice, control event and report of damage in the files, until it fails or `stop`
/// is set.
fn read(
    paths: &[PathBuf],
    frame_ns: u32,
    stop: &AtomicBool,
    mut visit: impl FnMut(Item<'_>) -> Result<()>,
) -> Result<()> {
    let mut legacy = Vec::new();
    for path in paths {
        let cannot_read = || format!("cannot read {}", path.display());
        let mut reader = Reader::open(path).with_context(cannot_read)?;
        let mut result = Ok(());
        let mut more = true;
        while more && result.is_ok() && !stop.load(Ordering::Relaxed) {
            let on_item = |item: ReadItem<'_>| {
                let (ReadItem::Token { sender, offset, token }, Ok(())) = (item, &result) else { return };
                result = match token {
                    Token::Slice(slice) if !slice.is_filler() => {
                        visit(Item::Slice(LinkKey::Id(slice.link()), slice))
                    }
                    Token::Legacy(frame) => {
                        legacy.clear();
                        frame.write_slice(&mut legacy, frame_ns);
                        let slice = TimeSlice::parse(Words::new(&legacy, ByteOrder::Big));
                        let key = LinkKey::LegacyConnection(sender.id);
                        slice.map_err(Into::into).and_then(|slice| visit(Item::Slice(key, slice)))
                    }
                    Token::Control(control, _) => visit(Item::Control(control)),
                    Token::Damage(damage) if !sender.is_stranger => visit(Item::Damage(format!(
                        "{}, byte offset {offset}: skipped {damage}",
                        path.display()
                    ))),
                    _ => Ok(()),
                };
            };
            more = reader.read(on_item).with_context(cannot_read)?;
        }
        result?;
    }
    Ok(())
}

/// Sends the content of the `--replay` files, and returns the totals.
pub fn play(options: &Options, stop: &AtomicBool) -> Result<Truth> {
    // Every link must be connected before the first control event, so a first pass over the files finds the
    // links.
    let mut links = BTreeMap::<LinkKey, (u16, Status)>::new();
    let mut damaged = 0;
    read(&options.replay, options.frame_ns, stop, |item| {
        match item {
            Item::Slice(key, slice) => {
                let link = links.entry(key).or_insert((slice.link().roc, slice.status()));
                if link.0 == 0 {
                    *link = (slice.link().roc, slice.status());
                }
            }
            Item::Damage(text) if damaged < 10 => {
                damaged += 1;
                eprintln!("hw-sim: {text}");
            }
            _ => {}
        }
        ensure!(links.len() <= 64, "the files hold more than 64 links");
        Ok(())
    })?;
    ensure!(!links.is_empty(), "the files hold no VTP time slices");

    let mut sender = Sender::open(options, links.values().copied().collect())?;
    // The run's first and newest frame numbers.
    let mut span = None::<(u64, u64)>;
    // The frame count of the run's End event, which is held back until every link's data has been sent.
    let mut end_frames = None;
    let mut is_run_open = false;
    let mut bytes = Vec::new();
    read(&options.replay, options.frame_ns, stop, |item| {
        if matches!(item, Item::Control(Control::Prestart { .. })) && is_run_open && end_frames.is_some() {
            sender.end_run(end_frames.take().unwrap_or(0))?;
            span = None;
            is_run_open = false;
        }
        match item {
            Item::Control(Control::Prestart { run }) if !std::mem::replace(&mut is_run_open, true) => {
                sender.start_run(run)?
            }
            Item::Control(Control::End { frames, .. }) => end_frames = end_frames.max(Some(frames.into())),
            Item::Slice(key, slice) => {
                if !std::mem::replace(&mut is_run_open, true) {
                    sender.start_run(options.run)?;
                }
                let number = slice.timestamp_ns() / u64::from(options.frame_ns);
                let (first, newest) = span.get_or_insert((number, number));
                if number != *newest {
                    sender.end_frame()?;
                    sender.wait(number.saturating_sub(*newest).min(MAX_PAUSE_FRAMES))?;
                    *newest = number.max(*newest);
                }
                let (link, &(roc, status)) = links
                    .iter()
                    .enumerate()
                    .find_map(|(index, (other, link))| (*other == key).then_some((index, link)))
                    .context("the files changed")?;
                bytes.clear();
                slice.write(&mut bytes, slice.words().order());
                if matches!(key, LinkKey::LegacyConnection(_)) {
                    // An empty frame in the legacy format does not identify its link, so fill in the ROC id
                    // and status that the first pass over the files found.
                    bytes[4..6].copy_from_slice(&roc.to_be_bytes());
                    bytes[7] = status.0;
                }
                sender.slice(
                    link,
                    number.saturating_sub(*first),
                    &TimeSlice::parse(Words::new(&bytes, ByteOrder::Big))?,
                    true,
                )?;
            }
            _ => {}
        }
        Ok(())
    })?;
    sender.end_run(end_frames.filter(|_| !stop.load(Ordering::Relaxed)).unwrap_or(0))?;
    sender.finish()
}
