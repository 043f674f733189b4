//! A stand-in for `et_start`, which checks every word that a remote producer sends, and a reader of its
//! events with the demands of ERSAP's.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub const FILE: &str = "/tmp/et_hall";

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Behaviour {
    #[default]
    Normal,
    /// A consumer holds every event.
    Full,
    /// Requests get no answer, and connections stay open.
    Silent,
    /// Connections are closed, and new ones too.
    Down,
}

#[derive(Default)]
pub struct System {
    pub behaviour: Behaviour,
    pub event_bytes: usize,
    pub version: u32,
    /// The data of each event that has been put.
    pub events: Vec<Vec<u8>>,
    pub orderly_closes: u32,
    connections: Vec<TcpStream>,
    has_panicked: bool,
}

pub struct Et {
    pub port: u16,
    system: Arc<Mutex<System>>,
}

impl Et {
    pub fn start(event_bytes: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let system = Arc::new(Mutex::new(System { event_bytes, version: 16, ..System::default() }));
        let et = Self { port: listener.local_addr().unwrap().port(), system: Arc::clone(&system) };
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let system = Arc::clone(&system);
                system.lock().unwrap().connections.push(stream.try_clone().unwrap());
                thread::spawn(move || {
                    let served = std::panic::catch_unwind(|| serve(&stream, &system));
                    system.lock().unwrap().has_panicked |= served.is_err();
                    let _ = stream.shutdown(Shutdown::Both);
                });
            }
        });
        et
    }

    /// Panics if a producer has broken the protocol.
    pub fn system(&self) -> MutexGuard<'_, System> {
        let system = self.system.lock().unwrap();
        assert!(!system.has_panicked, "the producer has broken ET's protocol");
        system
    }

    pub fn behave(&self, behaviour: Behaviour) {
        let mut system = self.system();
        system.behaviour = behaviour;
        if behaviour == Behaviour::Down {
            system.connections.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        }
    }

    /// Every frame that has been put, in order.
    pub fn frames(&self) -> Vec<Frame> {
        self.system().events.iter().flat_map(|event| read_event(event)).collect()
    }
}

fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u32; N]> {
    let mut words = [[0; 4]; N];
    stream.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u32::from_be_bytes))
}

fn read_bytes(mut stream: &TcpStream, count: u32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count as usize];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn serve(mut stream: &TcpStream, system: &Mutex<System>) -> io::Result<()> {
    const ATTACHMENT: u32 = 3;
    // Fewer events are granted than a busy producer wants.
    const MOST_GRANTED: u32 = 7;
    stream.set_nodelay(true)?;
    let behaviour = || system.lock().unwrap().behaviour;
    let (event_bytes, version) = system.lock().map(|it| (it.event_bytes as u32, it.version)).unwrap();
    let [a, b, c, order, name_bytes, is_64_bit, d, e] = read(stream)?;
    assert_eq!([a, b, c, order, is_64_bit, d, e], [0x4554_3269, 0x7332_4772, 0x7265_6174, 0, 1, 0, 0]);
    let mut reply = match read_bytes(stream, name_bytes)? == [FILE.as_bytes(), b"\0"].concat() {
        true => vec![0, 1, 300, 0, event_bytes, version, 6, 0, 1, 0],
        false => vec![-1_i32 as u32],
    };
    let mut granted = Vec::new();
    loop {
        while behaviour() == Behaviour::Silent {
            thread::sleep(Duration::from_millis(10));
        }
        if behaviour() == Behaviour::Down {
            return Ok(());
        }
        stream.write_all(&Vec::from_iter(reply.iter().flat_map(|word| word.to_be_bytes())))?;
        reply = match read(stream)? {
            [60] => {
                let [station, _process, host_bytes, address_bytes] = read(stream)?;
                let texts = [read_bytes(stream, host_bytes)?, read_bytes(stream, address_bytes)?];
                assert!(station == 0 && texts.iter().all(|text| text.ends_with(b"\0")));
                vec![0, ATTACHMENT]
            }
            [25] => {
                let [attachment, mode, high, size, wanted, seconds, nanoseconds] = read(stream)?;
                assert!((attachment, high) == (ATTACHMENT, 0) && size <= event_bytes && wanted > 0);
                assert!(
                    granted.is_empty() && matches!(mode, 1 | 2),
                    "events are held, or the wait has no end"
                );
                if behaviour() == Behaviour::Full {
                    thread::sleep(Duration::new(seconds.into(), nanoseconds));
                    vec![if mode == 1 { -5_i32 } else { -6 } as u32]
                } else {
                    granted = Vec::from_iter((0..wanted.min(MOST_GRANTED)).map(|index| 100 + index));
                    [&[granted.len() as u32][..], &granted].concat()
                }
            }
            [23] => {
                let [attachment, count, high, mut bytes] = read(stream)?;
                assert_eq!([attachment, count, high], [ATTACHMENT, granted.len() as u32, 0]);
                for place in granted.drain(..) {
                    let header = read::<13>(stream)?;
                    let length = header[3];
                    assert_eq!(header, [place, 0, 0, length, 0, 0x0403_0201, 0, 0, 0, 0, 0, 0, 0]);
                    assert!(length <= event_bytes, "the event's memory is overrun");
                    let data = read_bytes(stream, length)?;
                    system.lock().unwrap().events.push(data);
                    bytes -= 13 * 4 + length;
                }
                assert_eq!(bytes, 0);
                vec![0]
            }
            [40] => vec![1],
            [61] => vec![read::<1>(stream)?[0] - ATTACHMENT],
            [42] => {
                system.lock().unwrap().orderly_closes += 1;
                return Ok(());
            }
            [other] => panic!("request {other}"),
        };
    }
}

pub struct Frame {
    pub number: i64,
    /// The ROC, port, channel, charge and time of each hit.
    pub hits: Vec<[i64; 5]>,
}

/// Splits a run of EVIO banks into each one's header word and contents.
fn banks(mut words: &[u32]) -> Vec<(u32, &[u32])> {
    let mut all = Vec::new();
    while let [length, header, rest @ ..] = words {
        let (contents, after) = rest.split_at(*length as usize - 1);
        all.push((*header, contents));
        words = after;
    }
    assert!(words.is_empty());
    all
}

/// Reads an event, which must be one big-endian EVIO 6 record with an index, of frames whose ROC banks each
/// have a payload bank.
fn read_event(event: &[u8]) -> Vec<Frame> {
    let words = Vec::from_iter(event.chunks(4).map(|word| u32::from_be_bytes(word.try_into().unwrap())));
    let count = words[3] as usize;
    assert_eq!(
        [words[0], words[2], words[4], words[5], words[7]],
        [words.len() as u32, 14, 4 * words[3], 6, 0xc0da_0100]
    );
    let frames = banks(&words[14 + count..]);
    assert!(
        frames
            .iter()
            .map(|(_, contents)| 4 * (2 + contents.len() as u32))
            .eq(words[14..14 + count].iter().copied())
    );
    let read_frame = |(header, contents): (u32, &[u32])| {
        let children = banks(contents);
        assert!(header >> 16 == 0xff60 && children.len() >= 2);
        let [number, low, high] = [1, 2, 3].map(|index| i64::from(children[0].1[index]));
        let mut hits = Vec::new();
        for (roc, contents) in &children[1..] {
            let payloads = banks(contents);
            assert!(payloads.len() >= 2, "a ROC bank has no payload bank");
            for (port, words) in &payloads[1..] {
                hits.extend(words.iter().map(|word| {
                    let [roc, port, channel, charge, tick] =
                        [roc >> 16, port >> 16, word >> 13 & 0xf, word & 0x1fff, word >> 17 & 0x3fff]
                            .map(i64::from);
                    [roc, port, channel, charge, (high << 32 | low) + 4 * tick]
                }));
            }
        }
        Frame { number, hits }
    };
    frames.into_iter().map(read_frame).collect()
}
