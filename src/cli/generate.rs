//! `hopd generate`: what a package installs beside the binary.

use std::path::PathBuf;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Generate {
    /// Write a manual page for each command
    Man { directory: PathBuf },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

impl Generate {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Man { directory } => {
                std::fs::create_dir_all(&directory)?;
                clap_mangen::generate_to(command, directory)?;
            }
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "hopd", &mut std::io::stdout())
            }
        }
        Ok(())
    }
}
