//! Apache's `.htaccess`, as one file or as a tree of them.

mod access;
mod file;
mod redirect;
mod rewrite;
mod sections;
mod variables;

use std::{collections::HashMap, ops::ControlFlow, sync::Arc};

use self::file::File;
use super::{Bundle, Sink, rules::Compiler};
use crate::{
    files::Entry,
    link::Status,
    rewrite::{
        Rules,
        apache::{Directory, Tree},
    },
};

pub(super) fn read(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<()> {
    let (mut compiler, mut tree, mut redirects) = (Compiler::new(), Tree::default(), Vec::new());
    let is_tree = !bundle.directories.is_empty();
    let parts: HashMap<_, _> = (0..)
        .zip(&bundle.parts)
        .map(|it| (it.1.path.trim_end_matches(".htaccess").trim_end_matches('/'), it))
        .collect();
    sink.confines_errors = is_tree;
    for name in bundle.directories.iter().map(String::as_str).chain((!is_tree).then_some("")) {
        let path = if name.is_empty() { String::new() } else { format!("/{name}") };
        let parent = path
            .rsplit_once('/')
            .and_then(|it| tree.directories.get(it.0.as_bytes()))
            .cloned()
            .unwrap_or_default();
        let Some(&(index, part)) = parts.get(name) else {
            tree.directories.insert(path.into(), parent);
            continue;
        };
        sink.part = bundle.path_of(part);
        let mut file = File::new((index, part), &path, &parent, &mut compiler, sink);
        file.read()?;
        let (directory, own_redirects) = file.finish()?;
        tree.can_refuse |= directory.can_refuse()
            || own_redirects.iter().any(|it| !matches!(it.1.status, Some(Status::Redirect(_))));
        redirects.push(own_redirects);
        if !is_tree {
            add_base_directories(&directory, &mut tree);
        }
        tree.directories.entry(path.into()).or_insert_with(|| directory.into());
    }
    (sink.confines_errors, sink.part) = (false, None);
    // A directory's own `Redirect`s come before those that it inherits.
    for (line, pattern) in redirects.into_iter().rev().flatten() {
        sink.entry(line, Entry::Pattern(pattern))?;
    }
    sink.accept(1, Entry::Rules(Rules::Apache(tree).into(), bundle.paths()));
    ControlFlow::Continue(())
}

/// A file that is served on its own rewrites in the directory that its `RewriteBase` names.
fn add_base_directories(directory: &Directory, tree: &mut Tree) {
    let base = directory.rewrites.as_ref().map_or("/", |it| &it.directory);
    let (own, above) = (
        Arc::new(directory.clone()),
        Arc::new(Directory { rewrites: None, adds_no_slash: true, ..directory.clone() }),
    );
    for (end, _) in base.match_indices('/') {
        tree.directories.insert(
            base[..end].into(),
            Arc::clone(if end + 1 == base.len() { &own } else { &above }),
        );
    }
}
