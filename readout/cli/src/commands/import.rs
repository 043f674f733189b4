//! `import`: a graph from the configuration that a crate or an ERSAP application already has.

mod draft;
mod ersap;
mod vtp;
mod yaml;

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::components::Components;
use readout_appliance::exit::{Exit, UsageError};
use readout_console::log;
use readout_console::sanitize;

use self::draft::{Draft, Remark};

/// Of the file, and of the graph that is made of it.
const MAX_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Import {
    /// ERSAP's services.yaml or a VTP's .cnf, of up to 1 MiB
    file: PathBuf,
    /// The VTP_CRATE to take, if a .cnf has several
    #[arg(long = "crate", value_name = "NAME")]
    crate_name: Option<String>,
}

impl Import {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let name = sanitize::one_line(&self.file.to_string_lossy());
        let wrong = |remark: Remark| UsageError(remark.about(&name));
        let draft = self.convert().map_err(wrong)?;
        let graph = draft.to_toml(&name, components).map_err(wrong)?;
        draft.warnings().for_each(|warning| log::warn!("{}", warning.about(&name)));
        readout_console::stdout::Stdout.write_all(graph.as_bytes())?;
        Ok(Exit::Done)
    }

    fn convert(&self) -> Result<Draft, Remark> {
        let text = self.read()?;
        let ending = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        let is_cnf = match ending.to_str() {
            Some("cnf") => true,
            Some("yaml" | "yml") => false,
            _ => vtp::recognises(&text),
        };
        match &self.crate_name {
            name if is_cnf => vtp::convert(&text, name.as_deref()),
            Some(_) => Err(Remark::new(None, "--crate is for a VTP's .cnf, and this is not one")),
            None => ersap::convert(yaml::parse(&text)?),
        }
    }

    /// The file's text, with no byte order mark and with every line ended by `\n`.
    fn read(&self) -> Result<String, Remark> {
        let mut bytes = Vec::new();
        File::open(&self.file)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Remark::new(None, format!("cannot be read: {error}")))?;
        if bytes.len() > MAX_BYTES {
            return Err(Remark::new(None, "larger than the 1 MiB that can be imported"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Remark::new(line, "this is not UTF-8 text; save the file as UTF-8")
        })?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }
}
