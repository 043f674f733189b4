//! `readout manuals`: generates man pages and shell completions from clap's definitions of the commands.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use readout_appliance::exit_codes::Exit;

use crate::Cli;

#[derive(Args)]
pub struct Manuals {
    /// The directory under which man and the shells look for these files, such as /usr/local/share
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

impl Manuals {
    pub fn run(self) -> Result<Exit> {
        for command in [Cli::command(), hw_sim::Options::command()] {
            write(command, &self.share)
                .with_context(|| format!("cannot write under {}", self.share.display()))?;
        }
        Ok(Exit::Done)
    }
}

fn write(command: Command, share: &Path) -> io::Result<()> {
    let create_directory =
        |directory: &str| fs::create_dir_all(share.join(directory)).map(|()| share.join(directory));
    let name = command.get_name();
    for (shell, directory, file) in [
        (Shell::Bash, "bash-completion/completions", name.to_owned()),
        (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command.clone(), name, &mut script);
        fs::write(create_directory(directory)?.join(file), script)?;
    }
    clap_mangen::generate_to(command, create_directory("man/man1")?)
}
