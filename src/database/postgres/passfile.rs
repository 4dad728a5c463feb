//! libpq's password file: lines of `host:port:database:user:password`, where `*` stands for any.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, ensure};

/// Fails if other users have access to the file. libpq skips such a file, but an error that says
/// why is more helpful than a refused login.
pub(super) fn read(path: &Path) -> anyhow::Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let mode = fs::metadata(path).with_context(cannot_read)?.permissions().mode();
    ensure!(
        mode & 0o077 == 0,
        "others can read {}, so it is not used: chmod 600 it",
        path.display()
    );
    fs::read_to_string(path).with_context(cannot_read)
}

/// Returns the password on the first line that matches this host, port, database and user.
pub(super) fn password(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|mut fields| {
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        (fits && fields.len() > wanted.len()).then(|| fields.swap_remove(wanted.len()))
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
