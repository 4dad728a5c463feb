//! `hopd export`.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::{
    database::DatabaseUrl,
    output::{start_spreadsheet, warn},
};
use crate::{
    database::Store, files::dialects::Format, linkctrl::LinkCtrlSettings, manage::export,
    values::Usage,
};

const OWNER_ONLY: u32 = 0o600;
const LEFT_OUT: &str = "an export leaves out keys, clicks, history, deleted links, retired aliases and \
    certificates; for a full backup, use pg_dump";

#[derive(Debug, clap::Args)]
#[command(after_help = format!("Note: {LEFT_OUT}."))]
pub(super) struct Export {
    /// The file to write, readable by you alone [default: standard output]
    file: Option<PathBuf>,

    #[command(flatten)]
    database: DatabaseUrl,

    /// What to write [default: from the file's name, else jsonl]
    #[arg(long = "format", id = "export_format", value_name = "NAME")]
    format: Option<export::ExportFormat>,
    /// Accepted and ignored, since the other commands take it
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    linkctrl: LinkCtrlSettings,
}

impl Export {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.database.linkctrl = self.linkctrl.clone();
        if self.format.is_none() {
            self.format = self.file.as_deref().map(format_of).transpose()?;
        }
        let Some(path) = self.named_file() else {
            return self.write(&File::from(rustix::io::dup(io::stdout())?)).await;
        };
        let cannot_write = || format!("cannot write {}", path.display());
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return self.write(&File::create(path).with_context(cannot_write)?).await;
        }
        // Write to a temporary file and rename it, so that a failed export does not destroy the
        // last good one.
        let unfinished = path.with_extension(format!("{}.unfinished", std::process::id()));
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(OWNER_ONLY)
            .open(&unfinished)
            .with_context(cannot_write)?;
        let written = self.write(&file).await;
        let renamed = written.and_then(|()| {
            file.sync_all().and_then(|()| fs::rename(&unfinished, path)).with_context(cannot_write)
        });
        renamed.inspect_err(|_| _ = fs::remove_file(&unfinished))
    }

    fn named_file(&self) -> Option<&Path> {
        self.file.as_deref().filter(|path| *path != Path::new("-"))
    }

    async fn write(&self, file: &File) -> anyhow::Result<()> {
        // An export contains secrets, so restrict the file's permissions even if a shell
        // redirection created it.
        if file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
            _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
        }
        let format = self.format.unwrap_or(export::ExportFormat::Jsonl);
        if format != export::ExportFormat::Jsonl {
            start_spreadsheet(file, self.named_file().is_none())?;
        }
        let mut out = BufWriter::new(file);
        let export = async |store: &mut Store| {
            export::export(store, format, &mut out, warn).await?;
            out.flush()?;
            if store.schema.read_only_reason().is_none() {
                eprintln!("note: {LEFT_OUT}");
            }
            Ok(())
        };
        self.database.with(export).await
    }
}

/// Picks the format from the file's name. A name that suggests another kind of file, such as a
/// spreadsheet, is refused: it must not get JSON Lines, which contains secrets.
fn format_of(path: &Path) -> Result<export::ExportFormat, Usage> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_table = name
        .split('.')
        .skip(1)
        .any(|it| it.starts_with("xls") || ["csv", "tsv", "tab", "ods", "numbers"].contains(&it));
    match Format::of(path) {
        Some(Format::Csv) => Ok(export::ExportFormat::Csv),
        Some(Format::Tsv) => Ok(export::ExportFormat::Tsv),
        Some(Format::Json | Format::Jsonl) => Ok(export::ExportFormat::Jsonl),
        None if !is_table => {
            if path.extension().is_some() {
                warn(format!(
                    "{} is written as JSON Lines, with signing secrets and password hashes",
                    path.display()
                ));
            }
            Ok(export::ExportFormat::Jsonl)
        }
        _ => Err(Usage(format!(
            "{} is not a kind of file that export writes: name it .csv, .tsv or .jsonl, or give --format",
            path.display()
        ))),
    }
}
