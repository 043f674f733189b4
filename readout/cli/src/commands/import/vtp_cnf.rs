//! Converts a VTP's `.cnf`, or the user's file from which JLab's readout list generates one: finds the
//! transport, ports and links that a graph needs to receive from that VTP.

mod parser;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::json;

use self::parser::Settings;
pub use self::parser::recognises;
use super::errors_and_warnings::{Diagnostic, quoted};
use super::graph_builder::GraphBuilder;

/// The destination port that JLab's `.cnf` files use. It is assumed when a file gives no port.
const DEFAULT_PORT: i64 = 19522;
const FRAME_NS: i64 = 65536;

/// The prefixes of keys that only set up the crate's hardware, and do not affect the receiver.
const HARDWARE_PREFIXES: [&str; 15] = [
    "FADC250_",
    "VTP_FIRMWARE_",
    "VTP_STATS_",
    "VTP_SYNC_PKT_LEN",
    "VTP_PAYLOAD_EN",
    "VTP_LOCAL_PORT",
    "VTP_STREAMING_LOCALPORT",
    "VTP_STREAMING_ROCID",
    "VTP_STREAMING_NFRAME_BUF",
    "VTP_STREAMING_MAC",
    "VTP_STREAMING_IPADDR",
    "VTP_STREAMING_SUBNET",
    "VTP_STREAMING_GATEWAY",
    "VTP_STREAMING_SLOT_EN",
    "VTP_STREAMING_SOURCE_ID",
];

/// The keys without which the readout list refuses a user's file.
const REQUIRED_OF_USER: [&str; 13] = [
    "VTP_STREAMING",
    "VTP_STREAMING_ROCID",
    "VTP_STREAMING_NFRAME_BUF",
    "VTP_STREAMING_FRAMELEN",
    "VTP_STREAMING_MAC",
    "VTP_STREAMING_NSTREAMS",
    "VTP_STREAMING_IPADDR",
    "VTP_STREAMING_SUBNET",
    "VTP_STREAMING_GATEWAY",
    "VTP_STREAMING_DESTIP",
    "VTP_STREAMING_DESTIPPORT",
    "VTP_STREAMING_LOCALPORT",
    "VTP_STREAMING_CONNECT",
];
/// The keys that the readout list sets by itself, whatever a user's file says.
const FIXED_FOR_USER: [&str; 3] = ["VTP_NET_MODE", "VTP_ENABLE_EJFAT", "VTP_NUM_CONNECTIONS"];

pub fn convert(text: &str, crate_name: Option<&str>) -> Result<GraphBuilder, Diagnostic> {
    let mut graph = GraphBuilder::default();
    let mut settings = Settings::read(text, crate_name, &mut graph)?;
    let is_users_file = parser::is_users_file(text);
    let scheme = match is_users_file {
        true => transport_of_users_file(text, &mut settings, &mut graph)?,
        false => transport(&mut settings, &mut graph)?,
    };
    let Destinations { builders, ports, addresses } = destinations(&mut settings, &mut graph)?;
    let links = links(&mut settings, builders, &mut graph)?;
    if let Some((line, length)) =
        settings.number(&["VTP_STREAMING_FRAMELEN"], None, 1..=1 << 32, &mut graph)?
        && length != FRAME_NS
    {
        let warning = format!(
            "`VTP_STREAMING_FRAMELEN` {length} is not carried over, since the stock readout lists replace it \
             with {FRAME_NS}; if yours does not, set `frame_ns`"
        );
        graph.warn(line, warning);
    }
    warn_of_unused(settings, &mut graph);

    let urls: Vec<_> = ports.iter().map(|port| format!("{scheme}://0.0.0.0:{port}")).collect();
    let listen = if let [url] = &urls[..] { json!(url) } else { json!(urls) };
    let mut comment = "This listens on every address.".to_owned();
    for address in &addresses {
        comment += &format!(" The VTP sends to {address}.");
    }
    if is_users_file {
        comment += " If that is a load balancer, give its URI as `balancer`.";
    } else if links > 1 && builders == 1 {
        comment += " If the readout list raises the port for each link, give a range of ports.";
    }
    let vtp = graph.add("vtp", comment, json!({ "engine": "vtp-source", "listen": listen, "links": links }));
    let comment = "A crate's file does not say what to do with the data, so these two are only a start.";
    graph.add("raw", comment, json!({ "engine": "recorder", "inputs": [vtp] }));
    graph.add("hits", "", json!({ "engine": "fadc-decoder", "inputs": [vtp] }));
    Ok(graph)
}

/// Returns `udp`, and warns of what the readout list would ignore or refuse in a user's file.
fn transport_of_users_file(
    text: &str,
    settings: &mut Settings,
    graph: &mut GraphBuilder,
) -> Result<&'static str, Diagnostic> {
    for key in FIXED_FOR_USER {
        if let Some((line, _)) = settings.number(&[key], None, 0..=i64::MAX, graph)? {
            let warning = format!(
                "`{key}` has no effect in a user's file: the links are `VTP_STREAMING_NSTREAMS`, and \
                 send UDP with EJFAT's headers"
            );
            graph.warn(line, warning);
        }
    }
    let missing = REQUIRED_OF_USER.into_iter().filter(|key| !parser::has_key_as_typed(text, key));
    let missing = Vec::from_iter(missing.map(quoted)).join(", ");
    if !missing.is_empty() {
        graph
            .warn(None, format!("the crate's Download will fail without these keys, in capitals: {missing}"));
    }
    Ok("udp")
}

/// Returns the URL scheme of the VTP's transport: `udp` or `tcp`.
fn transport(settings: &mut Settings, graph: &mut GraphBuilder) -> Result<&'static str, Diagnostic> {
    let is_udp = match settings.number(&["VTP_NET_MODE"], None, 0..=1, graph)? {
        Some((_, mode)) => mode == 1,
        None if settings.has("VTP_STREAMING_SLOT_EN") => {
            graph.warn(
                None,
                "there is no `VTP_NET_MODE`; TCP is assumed, as the firmware of files like this uses",
            );
            false
        }
        None => {
            graph.warn(None, "there is no `VTP_NET_MODE`; UDP is assumed, as the VTP's driver does");
            true
        }
    };
    // The receiver detects an EJFAT header in each datagram, so the graph needs no setting for it.
    if let Some((line, 1)) = settings.number(&["VTP_ENABLE_EJFAT"], None, 0..=1, graph)? {
        let warning = if is_udp {
            "the VTP sends EJFAT datagrams; if it sends them to a load balancer, give its URI as `balancer`"
        } else {
            "`VTP_ENABLE_EJFAT` has no effect on TCP"
        };
        graph.warn(line, warning);
    }
    Ok(if is_udp { "udp" } else { "tcp" })
}

/// Where the VTP's event builders send their data.
#[derive(Default)]
struct Destinations {
    /// How many of the VTP's two event builders send.
    builders: i64,
    ports: BTreeSet<i64>,
    addresses: BTreeSet<Ipv4Addr>,
}

fn destinations(settings: &mut Settings, graph: &mut GraphBuilder) -> Result<Destinations, Diagnostic> {
    let mut all = Destinations::default();
    for builder in settings.builders() {
        let connect = settings.number(&["VTP_STREAMING_CONNECT"], Some(builder), 0..=1, graph)?;
        let port = settings.number(&["VTP_STREAMING_DESTIPPORT"], Some(builder), 0..=65535, graph)?;
        let address = settings.address("VTP_STREAMING_DESTIP", builder, graph)?;
        if let Some((line, 0)) = connect {
            graph.warn(
                line,
                format!("`VTP_STREAMING {builder}` is left out, since `VTP_STREAMING_CONNECT` is 0"),
            );
            continue;
        }
        all.builders += 1;
        all.addresses.extend(address);
        match port {
            Some((_, port @ 1..)) => all.ports.insert(port),
            _ => {
                let warning = format!(
                    "`VTP_STREAMING {builder}` has no port in `VTP_STREAMING_DESTIPPORT`, so run \
                     control gives it one; put that in `listen`, in place of {DEFAULT_PORT}"
                );
                graph.warn(port.map(|(line, _)| line), warning);
                all.ports.insert(DEFAULT_PORT)
            }
        };
    }
    if all.builders == 0 {
        return Err(Diagnostic::new(None, "no link is sent, since `VTP_STREAMING_CONNECT` is 0"));
    }
    Ok(all)
}

/// Returns the number of links that the VTP sends. That is at least `builders`, the number of its event
/// builders that send.
fn links(settings: &mut Settings, builders: i64, graph: &mut GraphBuilder) -> Result<i64, Diagnostic> {
    let keys = ["VTP_NUM_CONNECTIONS", "VTP_STREAMING_NSTREAMS"];
    Ok(match settings.number(&keys, None, 1..=4, graph)? {
        Some((_, links)) if links >= builders => links,
        Some((line, links)) => {
            graph.warn(line, format!("this asks for {links} link, but two builders send, so `links` is 2"));
            builders
        }
        None => {
            let warning = format!("there is no `{}`; one link is assumed for each `VTP_STREAMING`", keys[0]);
            graph.warn(None, warning);
            builders
        }
    })
}

fn is_hardware(key: &str) -> bool {
    HARDWARE_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

fn warn_of_unused(settings: Settings, graph: &mut GraphBuilder) {
    let mut hardware = BTreeSet::new();
    for (line, key) in settings.rest() {
        if is_hardware(&key) {
            hardware.insert(quoted(&key));
        } else {
            graph.warn(line, format!("{} is not known, and is not carried over", quoted(&key)));
        }
    }
    if !hardware.is_empty() {
        let keys = Vec::from_iter(hardware).join(", ");
        graph.warn(None, format!("these set up the crate itself, and are not carried over: {keys}"));
    }
}
