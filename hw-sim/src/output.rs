//! Where slices go.

mod balancer;
mod file;
mod stream;
mod udp;

use anyhow::Result;
use readout_net::Endpoint;
use readout_wire::block;
use readout_wire::control::Control;
use readout_wire::slice::{Status, TimeSlice};

use crate::Options;
use crate::faults::Flaw;
use crate::options::{FormatName, Target};

/// Decides whether the next packet is lost.
pub type Lose<'a> = &'a mut dyn FnMut() -> bool;

/// A link's ROC id and stream status, and the endpoint and port that it sends to.
type Route<'a> = ((u16, Status), (&'a Endpoint, u16));

pub trait Output {
    /// Sends a control event on every link, after everything before it.
    fn control(&mut self, control: Control) -> Result<()>;

    /// Sends a big-endian slice.
    fn slice(&mut self, link: usize, slice: &TimeSlice<'_>, flaw: Option<Flaw>, lose: Lose<'_>)
    -> Result<()>;

    /// Every link has had its turn.
    fn end_frame(&mut self) -> Result<()> {
        Ok(())
    }

    /// The sender is about to wait.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn reconnect(&mut self, _link: usize) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self) -> Result<()>;
}

pub fn open(options: &Options, links: Vec<(u16, Status)>) -> Result<Box<dyn Output>> {
    let Some(block_frames) = options.deal else { return open_one(options, &options.to, &links) };
    let appliances = options.to.chunks(1).map(|to| open_one(options, to, &links)).collect::<Result<_>>()?;
    Ok(Box::new(balancer::Balancer {
        appliances,
        block_ns: u64::from(block_frames) * u64::from(options.frame_ns),
    }))
}

fn open_one(options: &Options, to: &[Target], links: &[(u16, Status)]) -> Result<Box<dyn Output>> {
    let endpoints = to.iter().filter_map(|target| match target {
        Target::Network(endpoint) => Some(endpoint),
        Target::File(_) => None,
    });
    let places: Vec<(&Endpoint, u16)> =
        endpoints.flat_map(|to| to.ports.clone().map(move |port| (to, port))).collect();
    let dealt = links.iter().copied().zip(places.iter().copied().cycle());
    Ok(match (&to[0], options.format) {
        (Target::File(path), FormatName::Stream) => Box::new(stream::Streams::save(options, path, links)?),
        (Target::File(path), _) => Box::new(file::EvioFile::create(options, path)?),
        (Target::Network(first), _) if first.scheme.is_tcp() => {
            Box::new(stream::Streams::connect(options, dealt)?)
        }
        (Target::Network(_), _) => Box::new(udp::Datagrams::open(options, dealt)?),
    })
}

/// Appends a link's data record.
fn write_record(out: &mut Vec<u8>, counter: u32, slice: &TimeSlice<'_>, flaw: Option<Flaw>) {
    let bytes = slice.words().bytes();
    block::write_data_header(out, slice.link().roc, counter, bytes.len());
    let start = out.len();
    out.extend_from_slice(bytes);
    flaw.into_iter().for_each(|flaw| flaw.apply(&mut out[start..]));
}
