//! A flood of TCP connections that send no VTP data must not close a real link, on any backend.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::*;

/// The number of connections in a flood.
const FLOOD: u64 = 600;
/// The most connections without VTP data that a source keeps open.
const KEPT: u64 = 128;

fn write_graph(dir: &Dir, source: &str) {
    dir.write("graph.toml", format!("actors.vtp = {{ engine = 'vtp-source', {source} }}\n{DECODER}"));
}

fn count(dir: &Dir, counter: &str) -> u64 {
    dir.status().pointer(counter).and_then(|count| count.as_u64()).unwrap_or(0)
}

/// Opens a flood of connections. Every third sends noise, and the rest send nothing.
fn flood(address: &str) -> Vec<TcpStream> {
    let connect = |index| {
        let mut stream = TcpStream::connect(address).unwrap();
        if index % 3 == 0 {
            // The write may fail, because the source may already have closed the connection.
            let _ = stream.write_all(&[b'?'; 64]);
        }
        stream
    };
    (0..FLOOD).map(connect).collect()
}

fn sending_links_survive_a_flood(dir: &Dir, readout: Process, address: &str) {
    let simulator =
        dir.start(&format!("hw-sim --to tcp://{address} --links 2 --hits 10 {UNTIL_STOPPED} {TRUTH}"));
    eventually("frames flow", || count(dir, "/frames/complete") > 0);
    let _flood = flood(address);
    eventually("the excess connections are closed", || {
        count(dir, "/ignored/evicted_connections") == FLOOD - KEPT
    });
    let before = count(dir, "/frames/complete");
    eventually("frames still flow", || count(dir, "/frames/complete") > before + 300);
    stop(simulator, 0);
    eventually("the run has closed", || dir.status()["open_runs"][0].is_null());
    stop(readout, 0).logged("there are too many connections");
    dir.assert_totals_match_truth();
}

fn quiet_links_survive_a_flood(dir: &Dir, readout: Process, address: &str) {
    let record = hex(REAL_RECORD);
    let mut paused = TcpStream::connect(address).unwrap();
    paused.write_all(&record[..50]).unwrap();
    let mut unstarted = TcpStream::connect(address).unwrap();
    let _flood = flood(address);
    eventually("the excess connections are closed", || {
        count(dir, "/ignored/evicted_connections") == FLOOD + 1 - KEPT
    });
    paused.write_all(&record[50..]).unwrap();
    unstarted.write_all(&hex(&REAL_RECORD.replace("00021011", "00021012"))).unwrap();
    eventually("both slices have come", || count(dir, "/hits/decoded") == 4);
    stop(readout, 0);
}

fn a_flood_from_outside_allow_is_refused(dir: &Dir, readout: Process, address: &str) {
    for _ in 0..FLOOD {
        let read = TcpStream::connect(address).and_then(|mut stream| {
            stream.set_read_timeout(Some(Duration::from_secs(60)))?;
            stream.read(&mut [0])
        });
        let read = read.map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionRefused)), "{read:?}");
    }
    stop(readout, 0).logged("which is not in `allow`");
    let ignored = &dir.json("summary.json")["ignored"];
    assert!(ignored["refused"] == FLOOD && ignored["evicted_connections"] == 0, "{ignored}");
}

type Case = (&'static str, fn(&Dir, Process, &str));

const CASES: [Case; 3] = [
    ("links = 2", sending_links_survive_a_flood),
    ("links = 2", quiet_links_survive_a_flood),
    ("allow = ['192.0.2.99']", a_flood_from_outside_allow_is_refused),
];

#[test]
fn no_flood_closes_a_link_on_kernel_sockets() {
    for io_uring in [true, false] {
        for (settings, check) in CASES {
            let dir = Dir::new();
            write_graph(&dir, &format!("listen = 'tcp://127.0.0.1:0', io_uring = {io_uring}, {settings}"));
            let (readout, url) = dir.start_graph("readout");
            check(&dir, readout, url.strip_prefix("tcp://").unwrap());
        }
    }
}

#[test]
#[cfg(feature = "af-xdp")]
#[ignore = "needs root"]
fn no_flood_closes_a_link_on_af_xdp() {
    use readout_net::namespace_testbed::Testbed;

    for (settings, check) in CASES {
        let dir = Dir::new();
        let testbed = Testbed::new(1, 1).unwrap();
        write_graph(&dir, &format!("listen = 'xdp+tcp://vtp0:7001', xdp_buffer_mib = 64, {settings}"));
        let (readout, _) = testbed.receiver.run(|| dir.start_graph("readout")).unwrap();
        testbed.sender.run(|| check(&dir, readout, &format!("{}:7001", Testbed::address(0)))).unwrap();
    }
}
