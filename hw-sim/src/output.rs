//! The interface to the emulator's outputs (TCP, UDP and files), and the choice of one from the options.

mod balancer;
mod evio_file;
mod sync_messages;
mod tcp;
mod udp;

use anyhow::Result;
use readout_net::Endpoint;
use readout_wire::block_headers;
use readout_wire::control_event::Control;
use readout_wire::time_slice::{Status, TimeSlice};

use crate::Options;
use crate::faults::BitFlip;
use crate::options::{FormatName, Target};

/// A callback that decides whether the next packet is dropped.
pub type ShouldDrop<'a> = &'a mut dyn FnMut() -> bool;

/// A link's ROC id and stream status byte, paired with the network endpoint and port that it sends to.
type Route<'a> = ((u16, Status), (&'a Endpoint, u16));

/// A destination for the slices and control events of every link.
pub trait Output {
    /// Sends a control event on every link, after any packets that are still delayed.
    fn control(&mut self, control: Control) -> Result<()>;

    /// Sends a big-endian slice on `link`, with `bit_flip` applied if there is one.
    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        bit_flip: Option<BitFlip>,
        should_drop: ShouldDrop<'_>,
    ) -> Result<()>;

    /// Called after every link's slice of a frame has been passed to `slice`.
    fn end_frame(&mut self) -> Result<()> {
        Ok(())
    }

    /// Sends any buffered data. It is called before the sender waits for the next frame.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closes a link's connection and opens a new one, if the output has connections.
    fn reconnect(&mut self, _link: usize) -> Result<()> {
        Ok(())
    }

    /// Sends everything that is still delayed or buffered.
    fn finish(&mut self) -> Result<()>;
}

/// Opens the output that `options` name. Each of `links` is a ROC id and a stream status.
pub fn open(options: &Options, links: Vec<(u16, Status)>) -> Result<Box<dyn Output>> {
    let Some(block_frames) = options.deal else { return open_one(options, &options.to, &links) };
    let appliances = options.to.chunks(1).map(|to| open_one(options, to, &links)).collect::<Result<_>>()?;
    Ok(Box::new(balancer::Balancer {
        appliances,
        block_ns: u64::from(block_frames) * u64::from(options.frame_ns),
    }))
}

/// Opens the output for one appliance or file. The links are assigned round-robin to the network ports that
/// `to` names.
fn open_one(options: &Options, to: &[Target], links: &[(u16, Status)]) -> Result<Box<dyn Output>> {
    let endpoints = to.iter().filter_map(|target| match target {
        Target::Network(endpoint) => Some(endpoint),
        Target::File(_) => None,
    });
    let destinations: Vec<(&Endpoint, u16)> =
        endpoints.flat_map(|to| to.ports.clone().map(move |port| (to, port))).collect();
    let routes = links.iter().copied().zip(destinations.iter().copied().cycle());
    Ok(match (&to[0], options.format) {
        (Target::File(path), FormatName::Stream) => Box::new(tcp::Streams::save(options, path, links)?),
        (Target::File(path), _) => Box::new(evio_file::EvioFile::create(options, path)?),
        (Target::Network(first), _) if first.scheme.is_tcp() => {
            Box::new(tcp::Streams::connect(options, routes)?)
        }
        (Target::Network(_), _) => Box::new(udp::Datagrams::open(options, routes)?),
    })
}

/// Appends to `out` a link's data record that holds `slice`, with `bit_flip` applied if there is one.
fn write_record(out: &mut Vec<u8>, counter: u32, slice: &TimeSlice<'_>, bit_flip: Option<BitFlip>) {
    let bytes = slice.words().bytes();
    block_headers::write_data_header(out, slice.link().roc, counter, bytes.len());
    let start = out.len();
    out.extend_from_slice(bytes);
    if let Some(bit_flip) = bit_flip {
        bit_flip.apply(&mut out[start..]);
    }
}
