//! ERSAP's `services.yaml`: what each of its stock CODA engines becomes.

mod channels;
mod services;

use serde_json::{Value, json};

use self::channels::Numbering;
use self::services::Service;
use super::draft::{Draft, Remark, quoted};
use super::yaml::Node;

/// The default of the socket source.
const STREAM_PORT: i64 = 7777;

const MAX_WINDOW_NS: i64 = 10_000_000;
const MAX_HITS: i64 = 1_000_000;

pub fn convert(root: Node) -> Result<Draft, Remark> {
    let mut chain = Chain::default();
    let mut application = services::read(root, &mut chain.draft)?;
    let mut strangers = Vec::new();
    for (index, service) in application.services.iter_mut().enumerate() {
        let is_known = if index == 0 { chain.source(service)? } else { chain.engine(service)? };
        if !is_known {
            let name = quoted(&service.name);
            let class = quoted(&service.class);
            chain
                .draft
                .warn(service.line, format!("{name} is left out: nothing here does the work of {class}"));
            strangers.push(quoted(service.engine()));
        }
    }
    if strangers.len() == application.services.len() {
        let names = strangers.join(", ");
        return Err(Remark::new(None, format!("none of its engines can be carried over: {names}")));
    }
    application.name_the_rest(&mut chain.draft)?;
    Ok(chain.draft)
}

/// The graph so far, and the actors at its ends.
#[derive(Default)]
struct Chain {
    draft: Draft,
    hits: String,
    events: Option<String>,
}

impl Chain {
    fn add(&mut self, service: &Service, table: Value) -> String {
        let comment = format!("In place of {} ({}).", quoted(&service.name), quoted(service.engine()));
        self.draft.add(&service.name, comment, table)
    }

    /// Adds a source and a decoder, and says whether the reader is a known one.
    fn source(&mut self, reader: &mut Service) -> Result<bool, Remark> {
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
        self.draft.warn(reader.line, warning);
        let frames = self.add(reader, table);
        let decoder = json!({ "engine": "fadc-decoder", "inputs": [frames] });
        self.hits = self.draft.add(
            "hits",
            "ERSAP's engines decode hits themselves. Here it is a step of its own.",
            decoder,
        );
        Ok(is_known)
    }

    /// Adds what stands for a service after the reader, and says whether it is a known one.
    fn engine(&mut self, service: &mut Service) -> Result<bool, Remark> {
        match &*service.engine().to_ascii_lowercase() {
            "eventidentificationengine" => {
                let window_ns = service.integer("sliding_window", 0..=MAX_WINDOW_NS, 40)?;
                let min_hits = service.integer("multiplicity", 1..=MAX_HITS, 2)?;
                let theirs = "reads `sliding_window` and `multiplicity` but passes every hit on";
                self.identify(service, min_hits, window_ns, theirs);
            }
            engine @ ("fadcidengine" | "fadccosmicidengine") => {
                let window_ns = service.integer("s_window", 0..=MAX_WINDOW_NS, 0)?;
                // With no window it only decodes.
                if window_ns > 0 {
                    let (extra, theirs) = match engine {
                        "fadcidengine" => (1, "asks for more than `s_hits` hits and cuts on chosen channels"),
                        _ => (0, "asks for exactly `s_hits` hits on a vertical track"),
                    };
                    let min_hits = service.integer("s_hits", 1 - extra..=MAX_HITS - extra, 3)? + extra;

                    self.identify(service, min_hits, window_ns, theirs);
                }
            }
            "eviofadcdecoderengine" => {
                // The misspelling is ERSAP's.
                let window_ns = service.integer("sliding_widow_size", 0..=MAX_WINDOW_NS, 16)?;
                let theirs =
                    "asks for no least number of hits and counts a hit in every window that holds it";
                self.identify(service, 1, window_ns, theirs);
            }
            "codahistogramengine" | "codahistogramsinkengine" => {
                let channels = channels::of_titles(service, Numbering::Ports, &mut self.draft)?;
                self.histogram(service, channels)?;
            }
            "aggwriterengine" | "aggstorehistogramengine" => {
                let channels = channels::of_titles(service, Numbering::Slots, &mut self.draft)?;
                self.histogram(service, channels)?;
            }
            "multichanneldigitizerdisplay"
            | "multichanneldigitizerdisplaybinary"
            | "multichanneldigitizerdisplaynative" => {
                let channels = channels::of_module(service, &mut self.draft)?;
                self.histogram(service, channels)?;
            }
            "codasinkfileengine" => {
                self.add(service, json!({ "engine": "hit-table", "inputs": [self.hits], "format": "csv" }));
                let warning =
                    "the table of hits goes to the run's directory, with a header and other columns";
                self.draft.warn(service.line, warning);
            }
            // It writes nothing, but events that are found and then kept nowhere would be a surprise.
            "codasinkengine" => {
                if let Some(events) = &self.events {
                    self.add(service, json!({ "engine": "event-table", "inputs": [events] }));
                }
            }
            // The decoder is there already.
            "codahitfinderengine"
            | "codahitfinderbinaryengine"
            | "codahitfindernativeengine"
            | "emptyengine" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn identify(&mut self, service: &Service, min_hits: i64, window_ns: i64, theirs: &str) {
        let mut warning = format!(
            "results will differ: {} {theirs}, while `acwec` finds events of {min_hits} or more hits within \
             {window_ns} ns",
            quoted(service.engine())
        );
        if let Some(earlier) = &self.events {
            warning += &format!(", among all hits and not only those that `{earlier}` keeps");
        }
        self.draft.warn(service.line, warning);
        let table = json!({
            "engine": "acwec", "inputs": [self.hits], "mode": "window",
            "min_hits": min_hits, "window_ns": window_ns,
        });
        self.events = Some(self.add(service, table));
    }

    fn histogram(&mut self, service: &mut Service, channels: Vec<String>) -> Result<(), Remark> {
        let bins = service.integer("hist_bins", 1..=65536, 100)?;
        let min = self.edge(service, "hist_min", f64::floor)?.unwrap_or(0);
        let max = self.edge(service, "hist_max", f64::ceil)?.unwrap_or(8000);
        if max <= min {
            let why =
                format!("`hist_max` ({max}) must be above `hist_min` ({min}) for {}", quoted(&service.name));
            return Err(Remark::new(service.settings.line, why));
        }
        let (engine, input) =
            self.events.as_ref().map_or(("hit-histogram", &self.hits), |events| ("histogram", events));
        let table = json!({
            "engine": engine, "inputs": [input], "bins": bins, "min": min, "max": max, "channels": channels,
        });
        self.add(service, table);
        Ok(())
    }

    fn edge(
        &mut self,
        service: &mut Service,
        key: &str,
        round: fn(f64) -> f64,
    ) -> Result<Option<i64>, Remark> {
        let Some(node) = service.take(key)? else { return Ok(None) };
        let given = node.real()?;
        let edge = round(given) as i64;
        if given.fract() != 0.0 {
            self.draft
                .warn(node.line, format!("`{key}` {given} becomes {edge}, since charges are whole numbers"));
        }
        Ok(Some(edge))
    }
}
