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
use serde_json::{Value, json};

use super::{LeftOut, Order, Reader, Scan, check_baseline};
use crate::engines::{Observation, Visibility};
use crate::uvfits::{Selection, Stokes};

const PROTOCOL_VERSION: u32 = 2;
/// About this many samples are asked for at once.
const SAMPLES_PER_REQUEST: usize = 16_384;
/// A sample is sent as its value and weight, in `f32`.
const SAMPLE_BYTES: usize = 12;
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

/// The answer to a request for rows.
#[derive(Deserialize)]
struct Rows {
    is_any_chosen: bool,
    autocorrelations: u64,
    /// The numbers of rows and channels in each of the blocks that follow.
    blocks: Vec<[usize; 2]>,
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

    /// Makes a request for rows, and appends their usable samples in the order of time. Also returns whether
    /// the selection includes any of the rows.
    fn request(
        &mut self,
        request: &Value,
        visibilities: &mut Vec<Visibility>,
    ) -> io::Result<(LeftOut, bool)> {
        self.requests.write_all(format!("{request}\n").as_bytes())?;
        let Rows { is_any_chosen, autocorrelations, blocks } = self.answer()?;
        let first = visibilities.len();
        let mut sent = 0;
        for [rows, channels] in blocks {
            sent += rows * channels;
            self.bytes.resize(8 * channels + rows * (32 + channels * SAMPLE_BYTES), 0);
            self.answers.read_exact(&mut self.bytes)?;
            let (frequencies, rest) = self.bytes.split_at(8 * channels);
            let (rows, samples) = rest.split_at(32 * rows);
            let frequencies =
                Vec::from_iter(frequencies.as_chunks().0.iter().copied().map(f64::from_le_bytes));
            let highest_hz = frequencies.iter().copied().fold(0.0, f64::max);
            let samples = samples.as_chunks::<4>().0.as_chunks().0.chunks(channels);
            for (row, samples) in rows.as_chunks::<8>().0.as_chunks().0.iter().zip(samples) {
                let [mjd, u, v, w] = row.map(f64::from_le_bytes);
                let before = visibilities.len();
                for (sample, hz) in samples.iter().zip(&frequencies) {
                    let [re, im, weight] = sample.map(f32::from_le_bytes);
                    if weight.is_normal() && re.is_finite() && im.is_finite() {
                        let [u, v, w] = [u * hz, v * hz, w * hz];
                        visibilities.push(Visibility { mjd, u, v, w, value: [re, im], weight });
                    }
                }
                if visibilities.len() > before {
                    check_baseline([u, v, w], highest_hz).map_err(io::Error::other)?;
                }
            }
        }
        visibilities[first..].sort_by(|a, b| a.mjd.total_cmp(&b.mjd));
        let flagged = (sent - (visibilities.len() - first)) as u64;
        Ok((LeftOut { flagged, flagged_by_table: 0, autocorrelations }, is_any_chosen))
    }
}

impl Reader for MeasurementSet {
    fn open(path: &Path, selection: &Selection, context: &Context) -> io::Result<(Self, Observation)> {
        if !path.metadata().map(|_| path.join("table.dat").exists())? {
            return Err(io::Error::other("it is not a Measurement Set"));
        }
        let by_name = |formula: Vec<(Stokes, _)>| {
            Vec::from_iter(formula.into_iter().map(|(needed, term)| (needed.to_string(), term)))
        };
        let request = json!({
            "version": PROTOCOL_VERSION,
            "path": std::path::absolute(path)?.to_string_lossy(),
            "stokes": selection.stokes.to_string(),
            "formulas": Vec::from_iter(selection.stokes.formulas().map(by_name)),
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
        (self.description.channels * SAMPLE_BYTES) as u64
    }

    fn rows_per_poll(&self) -> u64 {
        SAMPLES_PER_REQUEST.div_ceil(self.description.channels.max(1)) as u64
    }

    fn needs_scan(&self) -> bool {
        false
    }

    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()> {
        let beyond = scan.start_mjd.map(|mjd| [mjd, scan.max_uv_squared]);
        let request = json!({ "start": rows.start, "end": rows.end, "beyond": beyond });
        scan.is_any_chosen |= self.request(&request, &mut scan.found)?.1;
        scan.note_found();
        Ok(())
    }

    fn read(
        &mut self,
        rows: Range<u64>,
        _: Order,
        visibilities: &mut Vec<Visibility>,
    ) -> io::Result<LeftOut> {
        Ok(self.request(&json!({ "start": rows.start, "end": rows.end, "beyond": null }), visibilities)?.0)
    }
}

impl Drop for MeasurementSet {
    fn drop(&mut self) {
        // It may have exited already, and it has written nothing.
        let _ = self.python.kill();
        let _ = self.python.wait();
    }
}
