//! Reads a Measurement Set through casacore, in a Python process. The other end, with the protocol, is the
//! module `readout._measurement_set`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use readout_api::Context;
use readout_console::log::Level;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{LeftOut, Reader, Scan};
use crate::engines::{Observation, Visibility};
use crate::uvfits::Selection;

const PROTOCOL_VERSION: u32 = 1;
/// About this many samples are asked for at once.
const SAMPLES_PER_REQUEST: usize = 16_384;
/// A visibility is sent as its date, u, v and w in `f64`, and then its value and weight in `f32`.
const VISIBILITY_BYTES: usize = 44;
const NEEDS: &str = "a Measurement Set needs `python3`, with the package `readout` and its extra `ms`";

#[derive(Default, Deserialize)]
struct Description {
    rows: u64,
    /// The most wanted channels in a row.
    channels: usize,
    column: String,
    unit: String,
    object: String,
    centre_deg: [f64; 2],
    equinox: Option<f64>,
    frame: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    used: usize,
    flagged: u64,
    autocorrelations: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer<T> {
    Refusal { error: String },
    Given(T),
}

pub struct MeasurementSet {
    python: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    description: Description,
    bytes: Vec<u8>,
    scanned: Vec<Visibility>,
    latest_mjd: f64,
    is_out_of_order: bool,
}

impl MeasurementSet {
    fn answer<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        match serde_json::from_str(&line) {
            Ok(Answer::Given(answer)) => Ok(answer),
            Ok(Answer::Refusal { error }) => Err(io::Error::other(error)),
            Err(_) => Err(io::Error::other(format!("Python gave no answer; {NEEDS}"))),
        }
    }
}

impl Reader for MeasurementSet {
    fn open(path: &Path, selection: &Selection, context: &Context) -> io::Result<(Self, Observation)> {
        if !path.metadata().map(|_| path.join("table.dat").exists())? {
            return Err(io::Error::other("it is not a Measurement Set"));
        }
        let request = json!({
            "version": PROTOCOL_VERSION,
            "path": std::path::absolute(path)?.to_string_lossy(),
            "stokes": selection.stokes.to_string(),
            "field": selection.field,
            "channels": selection.channels.as_ref().map(|channels| [channels.start(), channels.end()]),
            "mjd": [selection.mjd.start, selection.mjd.end],
        });
        // Python looks for modules in its working directory first, and the user's may hold anything.
        let mut python = Command::new("python3")
            .args(["-m", "readout._measurement_set", &request.to_string()])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("{NEEDS}: {error}")))?;
        let (requests, answers) = python.stdin.take().zip(python.stdout.take()).expect("both are pipes");
        let mut reader = Self {
            python,
            requests,
            answers: BufReader::new(answers),
            description: Description::default(),
            bytes: Vec::new(),
            scanned: Vec::new(),
            latest_mjd: f64::MIN,
            is_out_of_order: false,
        };
        reader.description = reader.answer()?;
        let Description { column, unit, object, centre_deg, equinox, frame, .. } = &reader.description;
        context.log(Level::Info, format!("{}: reads the column {column}", path.display()));
        let observation = Observation {
            object: object.clone(),
            centre_deg: *centre_deg,
            equinox: *equinox,
            frame: frame.clone(),
            unit: unit.clone(),
            ..Observation::default()
        };
        Ok((reader, observation))
    }

    fn rows(&self) -> u64 {
        self.description.rows
    }

    fn row_bytes(&self) -> u64 {
        (self.description.channels * VISIBILITY_BYTES) as u64
    }

    fn rows_per_poll(&self) -> u64 {
        SAMPLES_PER_REQUEST.div_ceil(self.description.channels.max(1)) as u64
    }

    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()> {
        let mut scanned = std::mem::take(&mut self.scanned);
        let LeftOut { flagged, autocorrelations, .. } = self.play(rows, &mut scanned)?;
        scan.is_any_chosen |= flagged + autocorrelations > 0;
        for Visibility { mjd, u, v, w, .. } in scanned.drain(..) {
            self.is_out_of_order |= mjd < std::mem::replace(&mut self.latest_mjd, mjd);
            scan.add(mjd, [u, v, w]).map_err(io::Error::other)?;
        }
        self.scanned = scanned;
        Ok(())
    }

    fn is_out_of_order(&self) -> bool {
        self.is_out_of_order
    }

    fn preview(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<()> {
        self.play(rows, visibilities).map(drop)
    }

    fn play(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<LeftOut> {
        self.requests.write_all(format!("{} {}\n", rows.start, rows.end - rows.start).as_bytes())?;
        let Counts { used, flagged, autocorrelations } = self.answer()?;
        self.bytes.resize(used * VISIBILITY_BYTES, 0);
        self.answers.read_exact(&mut self.bytes)?;
        visibilities.extend(self.bytes.as_chunks::<VISIBILITY_BYTES>().0.iter().map(|bytes| {
            let (wide, narrow) = (bytes[..32].as_chunks().0, bytes[32..].as_chunks().0);
            let [mjd, u, v, w] = std::array::from_fn(|index| f64::from_le_bytes(wide[index]));
            let [re, im, weight] = std::array::from_fn(|index| f32::from_le_bytes(narrow[index]));
            Visibility { mjd, u, v, w, value: [re, im], weight }
        }));
        Ok(LeftOut { flagged, flagged_by_table: 0, autocorrelations })
    }
}

impl Drop for MeasurementSet {
    fn drop(&mut self) {
        // It may have exited already, and it has written nothing.
        let _ = self.python.kill();
        let _ = self.python.wait();
    }
}
