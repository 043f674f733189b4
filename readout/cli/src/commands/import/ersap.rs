//! Converts ERSAP's `services.yaml`: maps each of ERSAP's stock CODA engines to actors.

mod channel_names;
mod read_services_yaml;

use serde_json::{Value, json};

use self::channel_names::Numbering;
use self::read_services_yaml::Service;
use super::errors_and_warnings::{Diagnostic, quoted};
use super::graph_builder::GraphBuilder;
use super::yaml_tree::Node;

/// The default port of ERSAP's socket source.
const STREAM_PORT: i64 = 7777;

const MAX_WINDOW_NS: i64 = 10_000_000;
const MAX_HITS: i64 = 1_000_000;

pub fn convert(root: Node) -> Result<GraphBuilder, Diagnostic> {
    let mut chain = Chain::default();
    let mut application = read_services_yaml::read(root, &mut chain.graph)?;
    let mut unknown_engines = Vec::new();
    for (index, service) in application.services.iter_mut().enumerate() {
        let is_known = if index == 0 { chain.add_source(service)? } else { chain.add_service(service)? };
        if !is_known {
            let name = quoted(&service.name);
            let class = quoted(&service.class);
            chain
                .graph
                .warn(service.line, format!("{name} is left out: nothing here does the work of {class}"));
            unknown_engines.push(quoted(service.engine()));
        }
    }
    if unknown_engines.len() == application.services.len() {
        let names = unknown_engines.join(", ");
        return Err(Diagnostic::new(None, format!("none of its engines can be carried over: {names}")));
    }
    application.warn_of_unused(&mut chain.graph)?;
    Ok(chain.graph)
}

/// The state of converting ERSAP's chain of services: the graph so far, and the actors from which later
/// services take their input.
#[derive(Default)]
struct Chain {
    graph: GraphBuilder,
    /// The name of the decoder.
    hits: String,
    /// The name of the event finder that was added last, if there is one yet.
    events: Option<String>,
}

impl Chain {
    fn add(&mut self, service: &Service, table: Value) -> String {
        let comment = format!("In place of {} ({}).", quoted(&service.name), quoted(service.engine()));
        self.graph.add(&service.name, comment, table)
    }

    /// Adds a source and a decoder in place of ERSAP's reader. Returns whether the reader is a known engine.
    fn add_source(&mut self, reader: &mut Service) -> Result<bool, Diagnostic> {
        let live =
            |port| json!({ "engine": "vtp-source", "listen": format!("tcp://0.0.0.0:{port}"), "links": 1 });
        let files = json!({ "engine": "file-source", "files": ["input.evio"] });
        let (is_known, table, warning) = match &*reader.engine().to_ascii_lowercase() {
            "codafilesourceengine" | "aggfilereaderengine" | "pcapevio4parsersourceengine" => (
                true,
                files,
                "ERSAP is given its input files when it is started; name them in `files`".to_owned(),
            ),
            "codasocketsourceengine" => {
                let port = reader.integer("streamPort", 1..=65535, STREAM_PORT)?;
                let host = reader.take("streamHost")?;
                let host = host.as_ref().and_then(|host| host.text().ok()).unwrap_or("undefined");
                let warning = format!(
                    "ERSAP connects to `streamHost` ({}), but readout listens: point the VTP at port \
                     {port} of this host, and set `links`",
                    quoted(host)
                );
                (true, live(port), warning)
            }
            "codaetsourceengine" => {
                let warning = "readout does not attach to ET, but takes the VTP's links itself: set \
                               `listen` and `links`, which `readout import` gives for the crate's .cnf";
                (false, live(STREAM_PORT), warning.to_owned())
            }
            _ => (
                false,
                files,
                "a `file-source` stands in for the reader; name the input in `files`".to_owned(),
            ),
        };
        self.graph.warn(reader.line, warning);
        let frames = self.add(reader, table);
        let decoder = json!({ "engine": "fadc-decoder", "inputs": [frames] });
        self.hits = self.graph.add(
            "hits",
            "ERSAP's engines decode hits themselves. Here it is a step of its own.",
            decoder,
        );
        Ok(is_known)
    }

    /// Adds the actors that replace one service after the reader. Returns whether the service is a known
    /// engine.
    fn add_service(&mut self, service: &mut Service) -> Result<bool, Diagnostic> {
        match &*service.engine().to_ascii_lowercase() {
            "eventidentificationengine" => {
                let window_ns = service.integer("sliding_window", 0..=MAX_WINDOW_NS, 40)?;
                let min_hits = service.integer("multiplicity", 1..=MAX_HITS, 2)?;
                let ersap_behaviour = "reads `sliding_window` and `multiplicity` but passes every hit on";
                self.add_finder(service, min_hits, window_ns, ersap_behaviour);
            }
            engine @ ("fadcidengine" | "fadccosmicidengine") => {
                let window_ns = service.integer("s_window", 0..=MAX_WINDOW_NS, 0)?;
                // With an `s_window` of 0, these ERSAP engines only decode hits, so they need no actor.
                if window_ns > 0 {
                    let (extra, ersap_behaviour) = match engine {
                        "fadcidengine" => (1, "asks for more than `s_hits` hits and cuts on chosen channels"),
                        _ => (0, "asks for exactly `s_hits` hits on a vertical track"),
                    };
                    let min_hits = service.integer("s_hits", 1 - extra..=MAX_HITS - extra, 3)? + extra;

                    self.add_finder(service, min_hits, window_ns, ersap_behaviour);
                }
            }
            "eviofadcdecoderengine" => {
                // This is no typo of ours: ERSAP's key has `widow` for `window`.
                let window_ns = service.integer("sliding_widow_size", 0..=MAX_WINDOW_NS, 16)?;
                let ersap_behaviour =
                    "asks for no least number of hits and counts a hit in every window that holds it";
                self.add_finder(service, 1, window_ns, ersap_behaviour);
            }
            "codahistogramengine" | "codahistogramsinkengine" => {
                let channels = channel_names::of_titles(service, Numbering::Ports, &mut self.graph)?;
                self.add_histogram(service, channels)?;
            }
            "aggwriterengine" | "aggstorehistogramengine" => {
                let channels = channel_names::of_titles(service, Numbering::Slots, &mut self.graph)?;
                self.add_histogram(service, channels)?;
            }
            "multichanneldigitizerdisplay"
            | "multichanneldigitizerdisplaybinary"
            | "multichanneldigitizerdisplaynative" => {
                let channels = channel_names::of_module(service, &mut self.graph)?;
                self.add_histogram(service, channels)?;
            }
            "codasinkfileengine" => {
                self.add(service, json!({ "engine": "hit-table", "inputs": [self.hits], "format": "csv" }));
                let warning =
                    "the table of hits goes to the run's directory, with a header and other columns";
                self.graph.warn(service.line, warning);
            }
            // ERSAP's sink writes nothing. A table is added anyway, since a user would not expect found
            // events to be discarded.
            "codasinkengine" => {
                if let Some(events) = &self.events {
                    self.add(service, json!({ "engine": "event-table", "inputs": [events] }));
                }
            }
            // These services only decode hits or do nothing, and the graph already has a decoder.
            "codahitfinderengine"
            | "codahitfinderbinaryengine"
            | "codahitfindernativeengine"
            | "emptyengine" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Adds an `acwec` in place of an ERSAP event finder. `ersap_behaviour` says what ERSAP's engine does,
    /// for the warning that results will differ.
    fn add_finder(&mut self, service: &Service, min_hits: i64, window_ns: i64, ersap_behaviour: &str) {
        let mut warning = format!(
            "results will differ: {} {ersap_behaviour}, while `acwec` finds events of {min_hits} or more \
             hits within {window_ns} ns",
            quoted(service.engine())
        );
        if let Some(earlier) = &self.events {
            warning += &format!(", among all hits and not only those that `{earlier}` keeps");
        }
        self.graph.warn(service.line, warning);
        let table = json!({
            "engine": "acwec", "inputs": [self.hits], "mode": "window",
            "min_hits": min_hits, "window_ns": window_ns,
        });
        self.events = Some(self.add(service, table));
    }

    fn add_histogram(&mut self, service: &mut Service, channels: Vec<String>) -> Result<(), Diagnostic> {
        let bins = service.integer("hist_bins", 1..=65536, 100)?;
        let min = self.histogram_limit(service, "hist_min", f64::floor)?.unwrap_or(0);
        let max = self.histogram_limit(service, "hist_max", f64::ceil)?.unwrap_or(8000);
        if max <= min {
            let why =
                format!("`hist_max` ({max}) must be above `hist_min` ({min}) for {}", quoted(&service.name));
            return Err(Diagnostic::new(service.settings.line, why));
        }
        let (engine, input) =
            self.events.as_ref().map_or(("hit-histogram", &self.hits), |events| ("histogram", events));
        let table = json!({
            "engine": engine, "inputs": [input], "bins": bins, "min": min, "max": max, "channels": channels,
        });
        self.add(service, table);
        Ok(())
    }

    /// Removes the histogram limit `key` from the service's settings, and rounds it to an integer. Warns if
    /// rounding changes it.
    fn histogram_limit(
        &mut self,
        service: &mut Service,
        key: &str,
        round: fn(f64) -> f64,
    ) -> Result<Option<i64>, Diagnostic> {
        let Some(node) = service.take(key)? else { return Ok(None) };
        let given = node.real()?;
        let limit = round(given) as i64;
        if given.fract() != 0.0 {
            self.graph
                .warn(node.line, format!("`{key}` {given} becomes {limit}, since charges are whole numbers"));
        }
        Ok(Some(limit))
    }
}
