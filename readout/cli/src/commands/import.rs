//! `readout import`: converts a VTP's `.cnf` or ERSAP's `services.yaml` into a graph.

mod errors_and_warnings;
mod ersap;
mod graph_builder;
mod vtp_cnf;
mod yaml_tree;

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::supplied_components::Components;
use readout_console::{log, strip_control_characters};

use self::errors_and_warnings::Diagnostic;
use self::graph_builder::GraphBuilder;

/// The size limit of the imported file, and of the graph that is made from it.
const MAX_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Import {
    /// ERSAP's services.yaml, a crate's userConfig.txt or a VTP's .cnf, of up to 1 MiB
    file: PathBuf,
    /// The name of the VTP_CRATE block to import, if a .cnf describes several crates
    #[arg(long = "crate", value_name = "NAME")]
    crate_name: Option<String>,
}

impl Import {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let name = strip_control_characters::one_line(&self.file.to_string_lossy());
        let usage_error = |diagnostic: Diagnostic| UsageError(diagnostic.with_file_name(&name));
        let graph = self.convert().map_err(usage_error)?;
        let text = graph.to_toml(&name, components).map_err(usage_error)?;
        for warning in graph.warnings() {
            log::warn!("{}", warning.with_file_name(&name));
        }
        readout_console::stdout::Stdout.write_all(text.as_bytes())?;
        Ok(Exit::Done)
    }

    fn convert(&self) -> Result<GraphBuilder, Diagnostic> {
        let text = self.read()?;
        let extension = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        let is_cnf = match extension.to_str() {
            Some("cnf") => true,
            Some("yaml" | "yml") => false,
            _ => vtp_cnf::recognises(&text),
        };
        match &self.crate_name {
            name if is_cnf => vtp_cnf::convert(&text, name.as_deref()),
            Some(_) => Err(Diagnostic::new(None, "--crate is for a VTP's .cnf, and this is not one")),
            None => ersap::convert(yaml_tree::parse(&text)?),
        }
    }

    /// The file's text, with no byte order mark and with every line ended by `\n`.
    fn read(&self) -> Result<String, Diagnostic> {
        let mut bytes = Vec::new();
        File::open(&self.file)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::new(None, format!("cannot be read: {error}")))?;
        if bytes.len() > MAX_BYTES {
            return Err(Diagnostic::new(None, "larger than the 1 MiB that can be imported"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Diagnostic::new(line, "this is not UTF-8 text; save the file as UTF-8")
        })?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }
}
