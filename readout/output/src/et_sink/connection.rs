//! ET's protocol for a remote producer, as of ET 16. One request is in flight at a time, every field is a
//! big-endian word, and a 64-bit value has its high word first.

use std::fmt;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// ET's limit on a system's name, with its closing NUL.
pub const MAX_FILE_BYTES: usize = 100;

const MAGIC: [u32; 3] = [0x4554_3269, 0x7332_4772, 0x7265_6174];
const VERSION: u32 = 16;
const CONTROL_WORDS: usize = 6;
/// Says that an event's data is big-endian.
const BYTE_ORDER_MARK: u32 = 0x0403_0201;
const GRAND_CENTRAL: u32 = 0;

const PUT_EVENTS: u32 = 23;
const NEW_EVENTS: u32 = 25;
const ALIVE: u32 = 40;
const CLOSE: u32 = 42;
const ATTACH: u32 = 60;
const DETACH: u32 = 61;

const TIMED_MODE: u32 = 1;
const IMMEDIATE_MODE: u32 = 2;
/// The statuses that say only that there is no free event: timed out, empty and busy.
const NONE_FREE: [i32; 3] = [-5, -6, -7];

/// How long one request for events may wait in the server.
const EVENT_WAIT: Duration = Duration::from_millis(50);
/// A server that is silent for this long is taken to be gone.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Where an ET system is.
#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub file: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}, port {}", self.file, self.host, self.port)
    }
}

/// An attachment to an ET system's first station. After an error it must be dropped.
pub struct Connection {
    stream: BufReader<TcpStream>,
    request: Vec<u8>,
    attachment: u32,
    /// The size of the system's events. The server does not check it, so a longer one would overrun its
    /// memory.
    pub event_bytes: usize,
}

fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u32>) {
    out.extend(words.into_iter().flat_map(u32::to_be_bytes));
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().chain([0]));
}

/// Says in plain words why a read or a write has failed.
fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => io::Error::other("it does not answer"),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
            io::Error::other("it has closed the connection")
        }
        _ => error,
    }
}

fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("its host has no address"));
    for address in (&*address.host, address.port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let stream = result.map_err(explain)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

impl Connection {
    pub fn open(address: &Address) -> io::Result<Self> {
        let stream = BufReader::new(connect(address)?);
        let mut connection = Self { stream, request: Vec::new(), attachment: 0, event_bytes: 0 };
        connection.open_system(&address.file)?;
        connection.attach()?;
        Ok(connection)
    }

    fn open_system(&mut self, file: &str) -> io::Result<()> {
        const BIG_ENDIAN: u32 = 0;
        const IS_64_BIT: u32 = 1;
        put(&mut self.request, MAGIC);
        put(&mut self.request, [BIG_ENDIAN, file.len() as u32 + 1, IS_64_BIT, 0, 0]);
        put_text(&mut self.request, file);
        if self.ask()? != 0 {
            return Err(io::Error::other("it has another name; `file` must equal `et_start -f` exactly"));
        }
        let [_order, _events, high, low, version, control_words, _language, _is_64_bit, _] = self.read()?;
        if (version, control_words as usize) != (VERSION, CONTROL_WORDS) {
            return Err(io::Error::other(format!(
                "it is version {version} with {control_words} control words, and not {VERSION} with \
                 {CONTROL_WORDS}"
            )));
        }
        self.event_bytes = (u64::from(high) << 32 | u64::from(low)) as usize;
        Ok(())
    }

    fn attach(&mut self) -> io::Result<()> {
        // These two only label the attachment in ET's monitor.
        let host = nix::unistd::gethostname().unwrap_or_default().display().to_string();
        let address = self.stream.get_ref().local_addr()?.ip();
        let address = if address.is_ipv4() { address.to_string() } else { "0.0.0.0".to_owned() };
        let [host_bytes, address_bytes] = [&host, &address].map(|text| text.len() as u32 + 1);
        put(&mut self.request, [ATTACH, GRAND_CENTRAL, std::process::id(), host_bytes, address_bytes]);
        put_text(&mut self.request, &host);
        put_text(&mut self.request, &address);
        check("attach", self.ask()?)?;
        [self.attachment] = self.read()?;
        Ok(())
    }

    /// Asks for up to `count` empty events, and returns the places of those that were granted. If none is
    /// free and `waits` is set, the server waits briefly for one.
    pub fn new_events(&mut self, count: usize, waits: bool) -> io::Result<Vec<u32>> {
        let (mode, wait) = if waits { (TIMED_MODE, EVENT_WAIT) } else { (IMMEDIATE_MODE, Duration::ZERO) };
        let size = self.event_bytes as u64;
        put(&mut self.request, [NEW_EVENTS, self.attachment, mode, (size >> 32) as u32, size as u32]);
        put(&mut self.request, [count as u32, 0, wait.subsec_nanos()]);
        let granted = match self.ask()? {
            status if NONE_FREE.contains(&status) => 0,
            status => check("give events", status)?,
        };
        if granted > count {
            return Err(io::Error::other("it has given more events than were asked for"));
        }
        (0..granted).map(|_| self.read().map(|[place]| place)).collect()
    }

    /// Puts the events at `places`. For each, `write` appends at most [`Self::event_bytes`] of data.
    pub fn put_events(&mut self, places: &[u32], mut write: impl FnMut(&mut Vec<u8>)) -> io::Result<()> {
        let request = &mut self.request;
        put(request, [PUT_EVENTS, self.attachment, places.len() as u32, 0, 0]);
        let events_start = request.len();
        for &place in places {
            put(request, [place, 0, 0, 0]);
            let length_end = request.len();
            put(request, [0, BYTE_ORDER_MARK, 0]);
            put(request, [0; CONTROL_WORDS]);
            let data_start = request.len();
            write(request);
            let bytes = request.len() - data_start;
            assert!(bytes <= self.event_bytes, "a record is larger than its ET event");
            request[length_end - 8..length_end].copy_from_slice(&(bytes as u64).to_be_bytes());
        }
        let bytes = (request.len() - events_start) as u64;
        request[events_start - 8..events_start].copy_from_slice(&bytes.to_be_bytes());
        check("take events", self.ask()?).map(drop)
    }

    pub fn check_alive(&mut self) -> io::Result<()> {
        put(&mut self.request, [ALIVE]);
        if self.ask()? == 1 { Ok(()) } else { Err(io::Error::other("it says that it is dead")) }
    }

    /// Leaves in good order. The server also copes with a connection that is merely dropped.
    pub fn close(mut self) -> io::Result<()> {
        put(&mut self.request, [DETACH, self.attachment]);
        self.ask()?;
        self.stream.get_mut().write_all(&CLOSE.to_be_bytes())
    }

    /// Sends the request, and returns the first word of the reply.
    fn ask(&mut self) -> io::Result<i32> {
        self.stream.get_mut().write_all(&self.request).map_err(explain)?;
        self.request.clear();
        self.read().map(|[status]| status as i32)
    }

    fn read<const N: usize>(&mut self) -> io::Result<[u32; N]> {
        let mut words = [[0; 4]; N];
        self.stream.read_exact(words.as_flattened_mut()).map_err(explain)?;
        Ok(words.map(u32::from_be_bytes))
    }
}

/// Returns `status` as a count, unless it is one of ET's errors.
fn check(action: &str, status: i32) -> io::Result<usize> {
    usize::try_from(status)
        .map_err(|_| io::Error::other(format!("it refuses to {action}, with error {status}")))
}
