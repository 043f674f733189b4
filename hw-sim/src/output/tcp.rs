//! Sends each link over a TCP connection, or saves the bytes of those connections in one file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use readout_net::Endpoint;
use readout_wire::block_headers::{self, Handshake};
use readout_wire::control_event::Control;
use readout_wire::time_slice::{Status, TimeSlice};

use super::{Output, Route, ShouldDrop, write_record};
use crate::Options;
use crate::faults::{BitFlip, Shuffler};

/// How long to keep trying to connect, which is as long as a real VTP tries.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

struct Link {
    roc: u16,
    status: Status,
    counter: u32,
    shuffler: Shuffler,
    /// The index in `Streams::sinks` of the connection or file that the link writes to. Links that are saved
    /// to a file share one sink.
    sink: usize,
}

/// A TCP connection or a file, to which a stream's bytes are written.
struct Sink {
    out: BufWriter<Box<dyn Write>>,
    connection: Option<(TcpStream, SocketAddr)>,
    name: String,
}

impl Sink {
    fn connect(to: SocketAddr) -> Result<Self> {
        let start = Instant::now();
        let mut has_warned = false;
        let stream = loop {
            match TcpStream::connect_timeout(&to, CONNECT_TIMEOUT) {
                Err(error)
                    if error.kind() == io::ErrorKind::ConnectionRefused
                        && start.elapsed() < CONNECT_TIMEOUT =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        eprintln!(
                            "hw-sim: waiting up to {CONNECT_TIMEOUT:?} for something to listen on {to}"
                        );
                    }
                    std::thread::sleep(Duration::from_millis(20));
                }
                result => break result.with_context(|| format!("cannot connect to {to}"))?,
            }
        };
        stream.set_nodelay(true)?;
        Ok(Self {
            out: BufWriter::new(Box::new(stream.try_clone()?)),
            connection: Some((stream, to)),
            name: to.to_string(),
        })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).with_context(|| format!("cannot write to {}", self.name))
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().with_context(|| format!("cannot write to {}", self.name))
    }
}

pub struct Streams {
    links: Vec<Link>,
    sinks: Vec<Sink>,
    handshake: bool,
    prefix: bool,
    bytes: Vec<u8>,
}

impl Streams {
    pub fn connect<'a>(options: &Options, links: impl Iterator<Item = Route<'a>>) -> Result<Self> {
        let (links, destinations): (Vec<_>, Vec<_>) = links.unzip();
        let connect = |(endpoint, port): (&Endpoint, u16)| {
            Sink::connect(endpoint.address(port).with_context(|| format!("cannot connect to {endpoint}"))?)
        };
        Self::new(options, &links, destinations.into_iter().map(connect).collect::<Result<_>>()?)
    }

    pub fn save(options: &Options, path: &Path, links: &[(u16, Status)]) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::create(path).with_context(|| format!("cannot write to {name}"))?;
        Self::new(options, links, vec![Sink { out: BufWriter::new(Box::new(file)), connection: None, name }])
    }

    fn new(options: &Options, links: &[(u16, Status)], sinks: Vec<Sink>) -> Result<Self> {
        let links = links.iter().enumerate().map(|(index, &(roc, status))| {
            let shuffler = Shuffler::new(&options.faults, options.seed, index);
            Link { roc, status, counter: 0, shuffler, sink: index % sinks.len() }
        });
        let handshake = !options.no_handshake;
        let prefix = !options.no_prefix;
        let mut streams = Self { links: links.collect(), sinks, handshake, prefix, bytes: Vec::new() };
        (0..streams.links.len()).try_for_each(|link| streams.send_handshake(link))?;
        Ok(streams)
    }

    /// Sends a link's handshake, unless handshakes are turned off.
    fn send_handshake(&mut self, link: usize) -> Result<()> {
        let Link { roc, status: Status(status), sink, .. } = self.links[link];
        self.bytes.clear();
        if self.handshake {
            let links = u32::from(status >> 4 & 7);
            let link = 1 + status.trailing_zeros();
            Handshake { roc: roc.into(), links, link }.write(&mut self.bytes);
        }
        self.sinks[sink].write(&self.bytes)
    }
}

impl Output for Streams {
    fn control(&mut self, control: Control) -> Result<()> {
        self.finish()?;
        for link in &self.links {
            // Always write the cMsg prefix here: a VTP's driver puts it before control events even when the
            // firmware sends data records without it.
            self.bytes.clear();
            block_headers::write_prefix(&mut self.bytes, 52, matches!(control, Control::End { .. }));
            block_headers::write_control_record(&mut self.bytes, link.roc, control);
            self.sinks[link.sink].write(&self.bytes)?;
        }
        self.flush()
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        bit_flip: Option<BitFlip>,
        should_drop: ShouldDrop<'_>,
    ) -> Result<()> {
        if should_drop() {
            return Ok(());
        }
        let link = &mut self.links[link];
        link.counter = link.counter.wrapping_add(1);
        self.bytes.clear();
        if self.prefix {
            block_headers::write_prefix(
                &mut self.bytes,
                block_headers::V4_HEADER_BYTES + slice.words().bytes().len(),
                false,
            );
        }
        write_record(&mut self.bytes, link.counter, slice, bit_flip);
        link.shuffler.pass(&self.bytes, |record| self.sinks[link.sink].write(record))
    }

    fn flush(&mut self) -> Result<()> {
        self.sinks.iter_mut().try_for_each(Sink::flush)
    }

    fn reconnect(&mut self, link: usize) -> Result<()> {
        self.finish()?;
        let sink = &mut self.sinks[self.links[link].sink];
        if let Some((mut stream, to)) = sink.connection.take() {
            // Wait for the receiver to close its end, so that it reads all the old connection's data before
            // the new one's. Real hardware reconnects slowly enough to have the same effect.
            stream.shutdown(Shutdown::Write)?;
            stream.set_read_timeout(Some(CONNECT_TIMEOUT))?;
            let _ = stream.read(&mut [0]);
            *sink = Sink::connect(to)?;
        }
        self.send_handshake(link)
    }

    fn finish(&mut self) -> Result<()> {
        for link in &mut self.links {
            link.shuffler.flush(|record| self.sinks[link.sink].write(record))?;
        }
        self.flush()
    }
}
