//! Reads the directory of `--pages`.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{
    files::input,
    http::Pages,
    link::{DomainRecord, Host},
};

/// Reads `--pages`. A page that a host's directory lacks is the general one.
pub(super) fn read_pages(directory: &Path) -> anyhow::Result<Pages> {
    let cannot_read = || format!("cannot read {}", directory.display());
    let paths = fs::read_dir(directory).with_context(cannot_read)?.map(|it| it.map(|it| it.path()));
    let paths: Vec<PathBuf> = paths.collect::<Result<_, _>>().with_context(cannot_read)?;
    let mut general = pages_in(&directory.join(DomainRecord::DEFAULT))?;
    general.extend(pages_in(directory)?);
    let (mut pages, mut count) = (Pages::new(|name| general.get(name).cloned()), general.len());
    for path in paths.iter().filter(|it| it.is_dir()) {
        let Ok(host) = Host::parse(&path.file_name().unwrap_or_default().to_string_lossy()) else {
            continue;
        };
        let own = pages_in(path)?;
        count += own.len();
        let own = Pages::new(|name| own.get(name).or(general.get(name)).cloned());
        pages.hosts.insert(Some(host.as_str()), own.into());
    }
    anyhow::ensure!(
        count > 0,
        "{} holds none of {}",
        directory.display(),
        Pages::REPLACEABLE.join(", ")
    );
    Ok(pages)
}

fn pages_in(directory: &Path) -> anyhow::Result<HashMap<&'static str, Vec<u8>>> {
    let mut found = HashMap::new();
    for name in Pages::REPLACEABLE {
        let path = directory.join(name);
        match input::read_small(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            page => {
                _ = found
                    .insert(name, page.with_context(|| format!("cannot read {}", path.display()))?)
            }
        }
    }
    Ok(found)
}
