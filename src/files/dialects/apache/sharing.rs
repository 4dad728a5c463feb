//! Lets virtual hosts share their trees, so that memory does not grow with the number of hosts.
//!
//! A tree is compiled from its [`TreeKey`] and from what all hosts have in common. The rest of a host's own
//! directives are in [`Site::base`], which is applied with each request. Hosts that still need different trees
//! share the compiled `.htaccess` files.

use std::{
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
    sync::Arc,
};

use super::{
    Config,
    outline::{DirectorySections, Mount, Outline},
    syntax::Directive,
};
use crate::{
    files::dialects::{Bundle, rules::ServerSettings},
    link::Invalid,
    rewrite::apache::{Directory, Rewrites, Site, Tree},
};

pub(super) struct Trees<'a> {
    on_disk: BTreeSet<&'a str>,
    /// Some `.htaccess` or `<Directory>` may look a key up in a `RewriteMap`.
    reads_maps: bool,
    known: HashMap<TreeKey, SharedTree>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TreeKey {
    mount: Mount,
    /// The text of the host's own `<Directory>`s that bear on the tree.
    sections: String,
    settings: ServerSettings,
    /// These are what the top directory inherits.
    is_engine_on: bool,
    adds_no_slash: bool,
    rewrites: Option<*const Rewrites>,
}

struct SharedTree {
    tree: Arc<Tree>,
    can_refuse: bool,
}

/// All that compiling an `.htaccess` depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct FileKey {
    pub part: u32,
    /// These two are the texts of its [`Level`](super::layer::Level).
    pub path: String,
    pub above: String,
    pub settings: ServerSettings,
    pub was_engine_on: bool,
}

impl<'a> Trees<'a> {
    pub fn new(bundle: &'a Bundle, top: &[Directive]) -> Self {
        let in_hosts = top.iter().filter(|it| it.is_virtual_host()).flat_map(|it| &it.body);
        let sections = text_of(top.iter().chain(in_hosts).filter(|it| it.is_plain_directory()));
        let files = bundle.parts.iter().filter(|it| it.path.ends_with(".htaccess"));
        Self {
            on_disk: bundle.directories.iter().map(String::as_str).collect(),
            reads_maps: files
                .flat_map(|it| &it.text)
                .chain([&sections])
                .any(|it| it.contains("${")),
            known: HashMap::new(),
        }
    }
}

impl Config<'_, '_> {
    pub fn add_trees(
        &mut self,
        outline: &Outline,
        mounts: Vec<Mount>,
        site: &mut Site,
        trees: &mut Trees,
    ) -> ControlFlow<()> {
        let sections = outline.directory_sections(&self.preprocessor);
        // A tree may be shared, so its rules are named for no server.
        (self.server_name, self.has_one_scheme) = (String::new(), false);
        if !trees.reads_maps {
            self.compiler.server.maps = None;
        }
        if let Some(at) = outline.setting("accessfilename")
            && at.words().unwrap_or_default() != [".htaccess"]
            && mounts.iter().any(|it| sections.allow_override_in(&it.root))
        {
            self.error(at, Invalid::new(&at.arguments, "is not read: name these files .htaccess"))?;
        }
        let Directory { is_engine_on, adds_no_slash, ref rewrites, .. } = *site.base;
        let rewrites = rewrites.clone();
        let top =
            Arc::new(Directory { is_engine_on, adds_no_slash, rewrites, ..Directory::default() });
        for mount in mounts {
            let key = TreeKey {
                sections: text_of(sections.own_around(&mount.root)),
                mount,
                settings: self.compiler.server.clone(),
                is_engine_on,
                adds_no_slash,
                rewrites: top.rewrites.as_ref().map(Arc::as_ptr),
            };
            if !trees.known.contains_key(&key) {
                self.warn_of_absent_root(outline, &key.mount, &sections, trees);
                let tree =
                    self.mounted_tree(&key.mount, Arc::clone(&top), &sections, &trees.on_disk)?;
                let can_refuse = tree.directories.values().any(|it| it.can_refuse());
                trees.known.insert(key.clone(), SharedTree { tree: tree.into(), can_refuse });
            }
            let SharedTree { tree, can_refuse } = &trees.known[&key];
            site.can_refuse |= can_refuse;
            site.trees.push(Arc::clone(tree));
        }
        ControlFlow::Continue(())
    }

    fn warn_of_absent_root(
        &mut self,
        outline: &Outline,
        mount: &Mount,
        sections: &DirectorySections,
        trees: &Trees,
    ) {
        if sections.allow_override_in(&mount.root)
            && !trees.on_disk.contains(mount.root.as_str())
            && mount.path.is_empty()
            && let Some(at) = outline.setting("documentroot")
        {
            self.enter(at);
            let why = "is not there, so no .htaccess in it is read";
            self.sink.warn(at.line, Invalid::new(&mount.root, why));
        }
    }
}

fn text_of<'d>(directives: impl IntoIterator<Item = &'d Directive>) -> String {
    let text = |it: &Directive| format!("{} {}\n{}\n", it.name, it.arguments, text_of(&it.body));
    directives.into_iter().map(text).collect()
}
