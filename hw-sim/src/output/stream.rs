//! Links as TCP connections, or as the bytes of those in a file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use readout_net::Endpoint;
use readout_wire::block::{self, Handshake};
use readout_wire::control::Control;
use readout_wire::slice::{Status, TimeSlice};

use super::{Lose, Output, Route, write_record};
use crate::Options;
use crate::faults::{Flaw, Shuffler};

/// How long a VTP tries to connect.
const PATIENCE: Duration = Duration::from_secs(20);

struct Link {
    roc: u16,
    status: Status,
    counter: u32,
    shuffler: Shuffler,
    /// The index of its pipe. Links that are saved share one.
    pipe: usize,
}

struct Pipe {
    out: BufWriter<Box<dyn Write>>,
    connection: Option<(TcpStream, SocketAddr)>,
    name: String,
}

impl Pipe {
    fn connect(to: SocketAddr) -> Result<Self> {
        let start = Instant::now();
        let mut told = false;
        let stream = loop {
            match TcpStream::connect_timeout(&to, PATIENCE) {
                Err(error)
                    if error.kind() == io::ErrorKind::ConnectionRefused && start.elapsed() < PATIENCE =>
                {
                    if !std::mem::replace(&mut told, true) {
                        eprintln!("hw-sim: waiting up to {PATIENCE:?} for something to listen on {to}");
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
    pipes: Vec<Pipe>,
    handshake: bool,
    prefix: bool,
    bytes: Vec<u8>,
}

impl Streams {
    pub fn connect<'a>(options: &Options, links: impl Iterator<Item = Route<'a>>) -> Result<Self> {
        let (links, places): (Vec<_>, Vec<_>) = links.unzip();
        let connect = |(endpoint, port): (&Endpoint, u16)| {
            Pipe::connect(endpoint.address(port).with_context(|| format!("cannot connect to {endpoint}"))?)
        };
        Self::new(options, &links, places.into_iter().map(connect).collect::<Result<_>>()?)
    }

    pub fn save(options: &Options, path: &Path, links: &[(u16, Status)]) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::create(path).with_context(|| format!("cannot write to {name}"))?;
        Self::new(options, links, vec![Pipe { out: BufWriter::new(Box::new(file)), connection: None, name }])
    }

    fn new(options: &Options, links: &[(u16, Status)], pipes: Vec<Pipe>) -> Result<Self> {
        let links = links.iter().enumerate().map(|(index, &(roc, status))| {
            let shuffler = Shuffler::new(&options.faults, options.seed, index);
            Link { roc, status, counter: 0, shuffler, pipe: index % pipes.len() }
        });
        let handshake = !options.no_handshake;
        let prefix = !options.no_prefix;
        let mut streams = Self { links: links.collect(), pipes, handshake, prefix, bytes: Vec::new() };
        (0..streams.links.len()).try_for_each(|link| streams.greet(link))?;
        Ok(streams)
    }

    fn greet(&mut self, link: usize) -> Result<()> {
        let Link { roc, status: Status(status), pipe, .. } = self.links[link];
        self.bytes.clear();
        if self.handshake {
            let links = u32::from(status >> 4 & 7);
            let link = 1 + status.trailing_zeros();
            Handshake { roc: roc.into(), links, link }.write(&mut self.bytes);
        }
        self.pipes[pipe].write(&self.bytes)
    }
}

impl Output for Streams {
    fn control(&mut self, control: Control) -> Result<()> {
        self.finish()?;
        for link in &self.links {
            // The driver prefixes control events even when the firmware does not prefix data.
            self.bytes.clear();
            block::write_prefix(&mut self.bytes, 52, matches!(control, Control::End { .. }));
            block::write_control_record(&mut self.bytes, link.roc, control);
            self.pipes[link.pipe].write(&self.bytes)?;
        }
        self.flush()
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        flaw: Option<Flaw>,
        lose: Lose<'_>,
    ) -> Result<()> {
        if lose() {
            return Ok(());
        }
        let link = &mut self.links[link];
        link.counter = link.counter.wrapping_add(1);
        self.bytes.clear();
        if self.prefix {
            block::write_prefix(&mut self.bytes, block::V4_HEADER_BYTES + slice.words().bytes().len(), false);
        }
        write_record(&mut self.bytes, link.counter, slice, flaw);
        link.shuffler.pass(&self.bytes, |record| self.pipes[link.pipe].write(record))
    }

    fn flush(&mut self) -> Result<()> {
        self.pipes.iter_mut().try_for_each(Pipe::flush)
    }

    fn reconnect(&mut self, link: usize) -> Result<()> {
        self.finish()?;
        let pipe = &mut self.pipes[self.links[link].pipe];
        if let Some((mut stream, to)) = pipe.connection.take() {
            // Hardware takes long enough that the old connection's data is read before the new one's.
            stream.shutdown(Shutdown::Write)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let _ = stream.read(&mut [0]);
            *pipe = Pipe::connect(to)?;
        }
        self.greet(link)
    }

    fn finish(&mut self) -> Result<()> {
        for link in &mut self.links {
            link.shuffler.flush(|record| self.pipes[link.pipe].write(record))?;
        }
        self.flush()
    }
}
