//! `hopd import` and `hopd export`.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{
    Reading,
    database::DatabaseUrl,
    files::read_input,
    output::{Output, printable, section, warn},
};
use crate::{
    files::{
        dialects::{Format, ReadOptions},
        input,
    },
    link::{DomainRecord, Host},
    linkctrl::LinkCtrlSettings,
    manage::{
        export,
        import::{self, ImportContents, ImportReport, Mode, NamedLink},
    },
    values::Usage,
};

const OWNER_ONLY: u32 = 0o600;

#[derive(Debug, clap::Args)]
pub(super) struct Import {
    /// A file of links, or - for standard input, which is JSON Lines unless --format says
    file: PathBuf,

    /// Change links and domains that exist already, in the fields that the file has
    #[arg(long)]
    replace: bool,

    /// Put the links that name this host on the default domain; may be repeated
    #[arg(long, value_name = "HOST", value_parser = Host::parse)]
    as_default: Vec<Host>,

    /// The domain for links whose source names no host, or that have none and get a random alias
    #[arg(long, value_name = "NAME", value_parser = Host::parse)]
    host: Option<Host>,

    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let mode = Mode { replace: self.replace, dry_run: self.dry_run, previewed: None };
        let import = async |store: &mut _| {
            let mut contents = self.read()?;
            contents.put_on(self.host.clone());
            for (_, link, _) in &mut contents.links {
                link.source.host.take_if(|host| self.as_default.contains(host));
            }
            let style = ProgressStyle::with_template(
                "{wide_bar} {human_pos}/{human_len} links, {eta} left",
            )?;
            let bar = ProgressBar::new(contents.links.len() as u64).with_style(style);
            let report = import::import(store, contents, mode, |links| bar.inc(links as u64)).await;
            bar.finish_and_clear();
            Ok(report?)
        };
        let report = self.database.with(import).await?;
        for problem in &report.problems {
            let severity = if problem.is_error() { "error" } else { "warning" };
            eprintln!("{severity}: {}", printable(&problem.in_file(&self.file)));
        }
        anyhow::ensure!(!report.failed(), "nothing was imported");
        let ImportReport { domains, added, replaced, placements, mut named, .. } = report;
        // The aliases of a dry run are not those that the import would get.
        named.retain(|_| !mode.dry_run);
        for ((host, domain), links) in placements {
            let went = match (host, domain.as_str()) {
                (Some(host), DomainRecord::DEFAULT) => {
                    format!("the default domain, since their host {host} is not a domain here")
                }
                (None, DomainRecord::DEFAULT) => "the default domain".into(),
                _ => format!("the domain {domain}"),
            };
            eprintln!("note: links that go to {went}: {links}");
        }
        let start = if mode.dry_run { "a dry run, nothing was changed; it would be " } else { "" };
        let mut counts = json!({ "added": added, "replaced": replaced, "domains": domains, "dry_run": mode.dry_run});
        if !named.is_empty() {
            counts["named"] = json!(named);
        }
        self.output.summary(
            &counts,
            &format!(
                "{start}links added: {added}, links replaced: {replaced}, domains set: {domains}"
            ),
        )?;
        let row = |it: NamedLink| {
            vec![
                it.line.to_string(),
                it.source,
                it.target.map(String::from).unwrap_or_default(),
                it.title.unwrap_or_default(),
            ]
        };
        let rows = named.into_iter().filter(|_| !self.output.json).map(row);
        section(&["line", "source", "target", "title"], rows.collect())
    }

    fn read(&self) -> anyhow::Result<ImportContents> {
        let is_stdin = self.file == Path::new("-");
        let options =
            self.reading.options(if is_stdin { Path::new("-.jsonl") } else { &self.file })?;
        let options = ReadOptions { is_import: true, ..options };
        Ok(ImportContents::read(
            &read_input(&self.file, |file| input::read_links(file, options))?,
            options,
        ))
    }
}

#[derive(Debug, clap::Args)]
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
        let Some(path) = self.file.as_ref().filter(|path| *path != Path::new("-")) else {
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

    async fn write(&self, file: &File) -> anyhow::Result<()> {
        // An export contains secrets, so restrict the file's permissions even if a shell
        // redirection created it.
        if file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
            _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
        }
        let format = self.format.unwrap_or(export::ExportFormat::Jsonl);
        let mut out = BufWriter::new(file);
        self.database
            .with(async |store| export::export(store, format, &mut out, warn).await)
            .await?;
        Ok(out.flush()?)
    }
}

/// Picks the format from the file's name. A name that suggests another kind of file, such as a
/// spreadsheet, is refused: it must not get the JSON Lines backup, which contains secrets.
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
