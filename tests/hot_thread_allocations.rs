//! Tests that hot threads, which live data passes through, neither allocate nor free memory in steady state.
//! The whole appliance runs in this process, with an allocator that counts the calls from threads whose names
//! start with `hot-`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

static HOT_CALLS: AtomicU64 = AtomicU64::new(0);

struct CountingAllocator;

fn count_call() {
    let mut name = [0_u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    HOT_CALLS.fetch_add(name.starts_with(b"hot-").into(), Ordering::Relaxed);
}

// SAFETY: every call is forwarded to the system allocator. The default `realloc` calls `alloc` and `dealloc`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_call();
        // SAFETY: the caller meets the requirements of `GlobalAlloc`, which `System` shares.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count_call();
        // SAFETY: the caller meets the requirements of `GlobalAlloc`, which `System` shares.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the appliance has stopped");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn hot_threads_allocate_nothing_in_steady_state() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    let events = dir.path().join("events.csv");
    let flags = "--format stream --no-handshake --no-control --crates 2 --hits 1200 --frames 3000".split(' ');
    assert!(
        Command::new(env!("CARGO_BIN_EXE_hw-sim"))
            .arg("--to")
            .arg(&data)
            .args(flags)
            .output()
            .unwrap()
            .status
            .success()
    );

    // One link comes over TCP and the other over UDP. The actors are spread over two cores, if there are two.
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cores = readout_runtime::allowed_cores();
    let first = cores[0];
    let second = cores[cores.len() - 1];
    let graph = format!(
        "
        runs.directory = {:?}
        actors.vtp = {{ engine = 'vtp-source', listen = ['tcp://{tcp}', 'udp://{udp}'], links = 2,
                        stop_at_end = true, core = {first} }}
        actors.raw = {{ engine = 'recorder', inputs = ['vtp'] }}
        actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'], core = {second} }}
        actors.dense = {{ engine = 'acwec', inputs = ['hits'], mode = 'density', core = {first} }}
        actors.beam = {{ engine = 'acwec', inputs = ['hits'] }}
        actors.lines = {{ engine = 'spectrum', inputs = ['hits'], lines = [50, 1e6], bin_ns = 4096,
                          core = {second} }}
        actors.events = {{ engine = 'event-table', inputs = ['beam'], path = {events:?} }}",
        dir.path()
    );
    let config = dir.path().join("graph.toml");
    std::fs::write(&config, graph).unwrap();
    let appliance =
        std::thread::spawn(|| readout_cli::main(["readout".into(), "run".into(), config.into()], &[]));

    let mut stream = None;
    wait_until(|| {
        stream = TcpStream::connect(tcp).ok();
        stream.is_some() && events.exists()
    });
    let mut stream = stream.unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut records = std::fs::File::open(data).unwrap();
    let mut calls = Vec::new();
    let mut next_record = || {
        let mut prefix = [0; 8];
        records.read_exact(&mut prefix).unwrap();
        let mut record = vec![0; u64::from_be_bytes(prefix) as u32 as usize];
        records.read_exact(&mut record).unwrap();
        record
    };
    let send = |id: u32, record: &[u8]| {
        for (index, part) in (0..).zip(record.chunks(1400)) {
            let header = [0x1000_0002, 1400 * index, record.len() as u32, 0, id].map(u32::to_be_bytes);
            socket.send_to(&[header.as_flattened(), part].concat(), udp).unwrap();
        }
    };
    for frame in 0..3000 {
        stream.write_all(&next_record()).unwrap();
        send(frame, &next_record());
        // Every 20 frames, wait for the events of the previous frame, so that no buffer overflows and nothing
        // is lost.
        if frame % 20 == 19 {
            wait_until(|| last_event_ns(&events) >= u64::from(frame - 1) << 16);
            calls.push(HOT_CALLS.load(Ordering::Relaxed));
        }
    }
    drop(stream);
    // An End event on the UDP link stops the appliance.
    send(
        0,
        [13, !0, 8, 1, 2, 0x1604, 0, 0xc0da_0100, 4, 0xffd4_0100, 0, 0, 3000]
            .map(u32::to_be_bytes)
            .as_flattened(),
    );
    assert_eq!(appliance.join().unwrap(), ExitCode::SUCCESS);
    assert!(calls[0] > 0, "a new link's buffers should have been counted");
    assert_eq!(calls[calls.len() - 1] - calls[calls.len() / 5], 0, "{calls:?}");
}

/// The start time of the last complete row of the event table, or 0 if it has none.
fn last_event_ns(path: &std::path::Path) -> u64 {
    use std::os::unix::fs::FileExt;
    let file = std::fs::File::open(path).unwrap();
    let mut tail = [0; 200];
    let read = file.read_at(&mut tail, file.metadata().unwrap().len().saturating_sub(200)).unwrap();
    let line = std::str::from_utf8(&tail[..read]).unwrap().lines().nth_back(1);
    line.and_then(|line| line.split(',').next()?.parse().ok()).unwrap_or(0)
}
