//! Sends each link's records as UDP datagrams.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use readout_net::Endpoint;
use readout_wire::block_headers;
use readout_wire::control_event::Control;
use readout_wire::datagram_headers::Framing;
use readout_wire::time_slice::TimeSlice;
use socket2::{Domain, Socket, Type};

use super::sync_messages::SyncSender;
use super::{Output, Route, ShouldDrop, write_record};
use crate::Options;
use crate::faults::{BitFlip, Shuffler};
use crate::options::FramingName;

/// The most bytes that one send may pass to the kernel's UDP segmentation offload (GSO).
const GSO_BYTES: usize = 65_000;
const GSO_DATAGRAMS: usize = 64;

/// The connected UDP socket of one link.
struct LinkSocket {
    socket: Socket,
    to: SocketAddr,
    datagram_bytes: usize,
    gso: bool,
    /// Whether the warning that nothing is listening has been printed.
    has_warned: bool,
}

impl LinkSocket {
    /// Sends `datagrams`. All but the last must be `datagram_bytes` long. Each is given as three byte slices,
    /// which the kernel joins.
    fn send<'a>(&mut self, mut datagrams: impl Iterator<Item = [&'a [u8]; 3]>) -> Result<()> {
        let count = (GSO_BYTES / self.datagram_bytes).clamp(1, GSO_DATAGRAMS);
        let mut batch = [[IoSlice::new(&[]); 3]; GSO_DATAGRAMS];
        loop {
            let mut filled = 0;
            for (slot, parts) in batch[..count].iter_mut().zip(&mut datagrams) {
                *slot = parts.map(IoSlice::new);
                filled += 1;
            }
            if filled == 0 {
                return Ok(());
            }
            self.send_batch(&batch[..filled])?;
        }
    }

    fn send_batch(&mut self, mut datagrams: &[[IoSlice<'_>; 3]]) -> Result<()> {
        while !datagrams.is_empty() {
            let count = if self.gso { datagrams.len() } else { 1 };
            match self.socket.send_vectored(datagrams[..count].as_flattened()) {
                Ok(_) => datagrams = &datagrams[count..],
                // "Connection refused" reports that an earlier datagram found no listener. A VTP would not
                // notice that, so keep sending.
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        eprintln!("hw-sim: nothing is listening on {}", self.to);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Segmentation offload (GSO) fails if the datagrams need IP fragmentation, so turn GSO off
                // and retry.
                Err(_) if std::mem::take(&mut self.gso) => {
                    setsockopt(&self.socket, sockopt::UdpGsoSegment, &0)?
                }
                Err(error) => return Err(error).with_context(|| format!("cannot send to {}", self.to)),
            }
        }
        Ok(())
    }

    fn send_one(&mut self, datagram: &[u8]) -> Result<()> {
        self.send_batch(&[[datagram, &[], &[]].map(IoSlice::new)])
    }

    fn open(options: &Options, endpoint: &Endpoint, port: u16) -> io::Result<Self> {
        let to = if endpoint.scheme.is_xdp() {
            (Ipv4Addr::BROADCAST, port).into()
        } else {
            endpoint.address(port)?
        };
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None)?;
        if endpoint.scheme.is_xdp() {
            socket.bind_device(Some(endpoint.host.as_bytes()))?;
            socket.set_broadcast(true)?;
        }
        socket.connect(&to.into())?;
        let datagram_bytes = usize::from(options.mtu) - if to.is_ipv4() { 20 } else { 40 } - 8;
        let gso =
            !options.no_gso && setsockopt(&socket, sockopt::UdpGsoSegment, &(datagram_bytes as i32)).is_ok();
        Ok(Self { socket, to, datagram_bytes, gso, has_warned: false })
    }
}

struct Link {
    socket: LinkSocket,
    roc: u16,
    /// The id in each datagram. A balancer forwards all links from one address, so EJFAT's differs by link.
    source_id: u16,
    counter: u32,
    shuffler: Shuffler,
}

pub struct Datagrams {
    links: Vec<Link>,
    framing: Framing,
    is_lossy: bool,
    sync: Option<SyncSender>,
    record: Vec<u8>,
    headers: Vec<u8>,
}

impl Datagrams {
    pub fn open<'a>(options: &Options, links: impl Iterator<Item = Route<'a>>) -> Result<Self> {
        let framing = match options.framing {
            FramingName::Vtp => Framing::Vtp,
            FramingName::Ejfat => Framing::Ejfat,
            FramingName::EjfatLb => Framing::EjfatWithBalancer,
        };
        let links = links.enumerate().map(|(index, ((roc, status), (endpoint, port)))| {
            let socket = LinkSocket::open(options, endpoint, port)
                .with_context(|| format!("cannot send to {endpoint}"))?;
            let index_in_crate = if framing == Framing::Vtp { 0 } else { status.0.trailing_zeros() as u16 };
            Ok(Link {
                socket,
                roc,
                source_id: roc | index_in_crate << 12,
                counter: 0,
                shuffler: Shuffler::new(&options.faults, options.seed, index),
            })
        });
        let links = links.collect::<Result<_>>()?;
        let is_lossy = options.faults.loss > 0.0;
        let sync = options.sync.map(|to| SyncSender::open(to, options.frame_ns)).transpose()?;
        Ok(Self { links, framing, is_lossy, sync, record: Vec::new(), headers: Vec::new() })
    }
}

impl Output for Datagrams {
    fn control(&mut self, control: Control) -> Result<()> {
        self.finish()?;
        for Link { socket, roc, source_id, .. } in &mut self.links {
            self.record.clear();
            block_headers::write_control_record(&mut self.record, *roc, control);
            socket.send(self.framing.split_record(
                &mut self.headers,
                *source_id,
                0,
                [&self.record, &[]],
                socket.datagram_bytes,
            ))?;
        }
        Ok(())
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        bit_flip: Option<BitFlip>,
        should_drop: ShouldDrop<'_>,
    ) -> Result<()> {
        let Link { socket, source_id, counter, shuffler, .. } = &mut self.links[link];
        *counter = counter.wrapping_add(1);
        self.record.clear();
        // A slice with no bit to flip is sent without being copied.
        let mut body = slice.words().bytes();
        if bit_flip.is_some() {
            write_record(&mut self.record, *counter, slice, bit_flip);
            body = &[];
        } else {
            block_headers::write_data_header(&mut self.record, slice.link().roc, *counter, body.len());
        }
        let datagrams = self.framing.split_record(
            &mut self.headers,
            *source_id,
            (*counter).into(),
            [&self.record, body],
            socket.datagram_bytes,
        );
        if shuffler.is_idle() && !self.is_lossy {
            return socket.send(datagrams);
        }
        let mut kept = datagrams.filter(|_| !should_drop());
        kept.try_for_each(|parts| shuffler.pass(&parts.concat(), |datagram| socket.send_one(datagram)))
    }

    fn end_frame(&mut self) -> Result<()> {
        let Some((sync, link)) = self.sync.as_mut().zip(self.links.first()) else { return Ok(()) };
        sync.send_if_due(link.roc, link.counter).context("cannot send a sync message")
    }

    fn finish(&mut self) -> Result<()> {
        self.links
            .iter_mut()
            .try_for_each(|link| link.shuffler.flush(|datagram| link.socket.send_one(datagram)))
    }
}
