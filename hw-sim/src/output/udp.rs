//! Links as UDP datagrams.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use readout_net::Endpoint;
use readout_wire::block;
use readout_wire::control::Control;
use readout_wire::datagram::Framing;
use readout_wire::slice::TimeSlice;
use socket2::{Domain, Socket, Type};

use super::{Lose, Output, Route, write_record};
use crate::Options;
use crate::faults::{Flaw, Shuffler};
use crate::options::FramingName;

/// The most that the kernel will cut up for us in one call.
const GSO_BYTES: usize = 65_000;
const GSO_DATAGRAMS: usize = 64;

struct Wire {
    socket: Socket,
    to: SocketAddr,
    datagram_bytes: usize,
    gso: bool,
    refused: bool,
}

impl Wire {
    /// Sends datagrams, all but the last of full size. Each is in parts, which the kernel gathers.
    fn send<'a>(&mut self, mut datagrams: impl Iterator<Item = [&'a [u8]; 3]>) -> Result<()> {
        let count = (GSO_BYTES / self.datagram_bytes).clamp(1, GSO_DATAGRAMS);
        let mut some = [[IoSlice::new(&[]); 3]; GSO_DATAGRAMS];
        loop {
            let places = some[..count].iter_mut().zip(&mut datagrams);
            match places.map(|(place, parts)| *place = parts.map(IoSlice::new)).count() {
                0 => return Ok(()),
                count => self.send_some(&some[..count])?,
            }
        }
    }

    fn send_some(&mut self, mut datagrams: &[[IoSlice<'_>; 3]]) -> Result<()> {
        while !datagrams.is_empty() {
            let count = if self.gso { datagrams.len() } else { 1 };
            match self.socket.send_vectored(datagrams[..count].as_flattened()) {
                Ok(_) => datagrams = &datagrams[count..],
                // This is news of an earlier datagram. A VTP would not hear it, and sends on.
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    if !std::mem::replace(&mut self.refused, true) {
                        eprintln!("hw-sim: nothing is listening on {}", self.to);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // The kernel will not both segment and fragment.
                Err(_) if std::mem::take(&mut self.gso) => {
                    setsockopt(&self.socket, sockopt::UdpGsoSegment, &0)?
                }
                Err(error) => return Err(error).with_context(|| format!("cannot send to {}", self.to)),
            }
        }
        Ok(())
    }

    fn send_one(&mut self, datagram: &[u8]) -> Result<()> {
        self.send_some(&[[datagram, &[], &[]].map(IoSlice::new)])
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
        Ok(Self { socket, to, datagram_bytes, gso, refused: false })
    }
}

struct Link {
    wire: Wire,
    roc: u16,
    counter: u32,
    shuffler: Shuffler,
}

pub struct Datagrams {
    links: Vec<Link>,
    framing: Framing,
    is_lossy: bool,
    record: Vec<u8>,
    headers: Vec<u8>,
}

impl Datagrams {
    pub fn open<'a>(options: &Options, links: impl Iterator<Item = Route<'a>>) -> Result<Self> {
        let links = links.enumerate().map(|(index, ((roc, _), (endpoint, port)))| {
            let wire =
                Wire::open(options, endpoint, port).with_context(|| format!("cannot send to {endpoint}"))?;
            Ok(Link { wire, roc, counter: 0, shuffler: Shuffler::new(&options.faults, options.seed, index) })
        });
        let framing = match options.framing {
            FramingName::Vtp => Framing::Vtp,
            FramingName::Ejfat => Framing::Ejfat,
            FramingName::EjfatLb => Framing::EjfatWithBalancer,
        };
        let links = links.collect::<Result<_>>()?;
        let is_lossy = options.faults.loss > 0.0;
        Ok(Self { links, framing, is_lossy, record: Vec::new(), headers: Vec::new() })
    }
}

impl Output for Datagrams {
    fn control(&mut self, control: Control) -> Result<()> {
        self.finish()?;
        for Link { wire, roc, .. } in &mut self.links {
            self.record.clear();
            block::write_control_record(&mut self.record, *roc, control);
            wire.send(self.framing.cut(
                &mut self.headers,
                *roc,
                0,
                [&self.record, &[]],
                wire.datagram_bytes,
            ))?;
        }
        Ok(())
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        flaw: Option<Flaw>,
        lose: Lose<'_>,
    ) -> Result<()> {
        let Link { wire, roc, counter, shuffler } = &mut self.links[link];
        *counter = counter.wrapping_add(1);
        self.record.clear();
        // A sound slice is sent from where it lies.
        let mut body = slice.words().bytes();
        if flaw.is_some() {
            write_record(&mut self.record, *counter, slice, flaw);
            body = &[];
        } else {
            block::write_data_header(&mut self.record, slice.link().roc, *counter, body.len());
        }
        let datagrams = self.framing.cut(
            &mut self.headers,
            *roc,
            (*counter).into(),
            [&self.record, body],
            wire.datagram_bytes,
        );
        if shuffler.is_idle() && !self.is_lossy {
            return wire.send(datagrams);
        }
        let mut kept = datagrams.filter(|_| !lose());
        kept.try_for_each(|parts| shuffler.pass(&parts.concat(), |datagram| wire.send_one(datagram)))
    }

    fn finish(&mut self) -> Result<()> {
        self.links
            .iter_mut()
            .try_for_each(|link| link.shuffler.flush(|datagram| link.wire.send_one(datagram)))
    }
}
