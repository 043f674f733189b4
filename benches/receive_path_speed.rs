//! Benchmarks the receive paths: latency and loss-free rate, and the throughput of a TCP link.

use crate::af_xdp_frame_loss::{run_live, testbed};
use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS};

/// Runs `readout bench`, which measures the latency and loss-free rate of each receive path.
pub fn paths() -> bool {
    let plot = concat!(env!("CARGO_TARGET_TMPDIR"), "/latency.svg");
    println!("\n{}the plot is in {plot}", Dir::new().run(&format!("readout bench --plot {plot}")).out);
    true
}

/// Measures the throughput of one TCP link through io_uring, plain reads and AF_XDP.
pub fn tcp() -> bool {
    println!(
        "\n`decode --count` of one flat-out TCP link over veth with no segmentation offload: \
         median (range) of {TRIALS}\n"
    );
    let Some(bed) = testbed() else { return true };
    let dir = Dir::new();
    // A VTP sends no TCP segment longer than the MTU, and a veth keeps to that limit while AF_XDP is
    // attached. Switch off segmentation offload, so that the kernel's sockets receive packets of the same
    // size.
    bed.sender.run(|| dir.run("ethtool -K vtp0 tso off")).unwrap();
    println!("| MTU | source | Gbit/s |\n|---|---|---|");
    for mtu in [1500, 8000] {
        for side in [&bed.sender, &bed.receiver] {
            side.ip(&format!("link set vtp0 mtu {mtu}")).unwrap();
        }
        let sources = ["tcp://0.0.0.0:7001", "tcp://0.0.0.0:7001 --no-io-uring", "xdp+tcp://vtp0:7001"];
        let trials = [(); TRIALS].map(|()| {
            sources.map(|source| {
                let cost = run_live(
                    &bed,
                    &dir,
                    &format!("decode {source}"),
                    "--workload line-rate --frames 10000 --flat-out",
                );
                assert_eq!(cost.summary["frames"]["complete"], 10_000);
                let bytes = cost.summary["actors"]["source"]["bytes"]
                    [cost.summary["backend"].as_str().unwrap()]
                .as_f64()
                .unwrap();
                let rate = dir.json("truth.json")["frames_per_second"].as_f64().unwrap();
                8e-9 * bytes / 10_000.0 * rate
            })
        });
        for (index, source) in sources.iter().enumerate() {
            println!("| {mtu} | `{source}` | {:.1} |", Spread::of(trials.map(|trial| trial[index])));
        }
    }
    true
}
