//! The directories below a `DocumentRoot` or an `Alias`, each with its `<Directory>`s and its `.htaccess`.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::ControlFlow,
    sync::Arc,
};

use super::{
    Config,
    inheritance::Layer,
    layer::Level,
    outline::{DirectorySections, Mount, Overrides, ancestors},
    sections::from_wildcards,
    sharing::FileKey,
    syntax::Directive,
};
use crate::{
    files::dialects::WILDCARDS,
    rewrite::{
        Action, Rule,
        apache::{Directory, Tree},
    },
};

/// What applies in a directory, and whether its `.htaccess` is read.
type State = (Arc<Directory>, Overrides);

impl Config<'_, '_> {
    /// A file that is served on its own rewrites in the directory that its `RewriteBase` names.
    pub fn lone_file(&mut self) -> ControlFlow<(), Tree> {
        let directory = self.read_file(0, Level::Alone, false)?.over(&Directory::default());
        let base = directory.rewrites.as_ref().map_or("/".into(), |it| it.directory.clone());
        let above =
            Arc::new(Directory { rewrites: None, adds_no_slash: true, ..directory.clone() });
        let (own, mut tree) = (Arc::new(directory), Tree::default());
        for (end, _) in base.match_indices('/') {
            let directory = if end + 1 == base.len() { &own } else { &above };
            tree.directories.insert(base[..end].into(), Arc::clone(directory));
        }
        ControlFlow::Continue(tree)
    }

    /// The bundle's own tree, as Apache serves it with `AllowOverride All`.
    pub fn whole_tree(&mut self) -> ControlFlow<(), Tree> {
        let root = self.bundle.root.trim_end_matches('/').into();
        let mut tree = Tree { root, is_on_disk: true, ..Tree::default() };
        for name in &self.bundle.directories {
            let path = if name.is_empty() { String::new() } else { format!("/{name}") };
            let parent = path.rsplit_once('/').and_then(|it| tree.directories.get(it.0.as_bytes()));
            let parent = (parent.cloned().unwrap_or_default(), Overrides::ALL);
            let (directory, _) = self.directory(name, (&path, ""), parent, &[])?;
            tree.directories.insert(path.into(), directory);
        }
        ControlFlow::Continue(tree)
    }

    /// `on_disk` are the directories that were found.
    pub fn mounted_tree(
        &mut self,
        Mount { path: mount, root, needs_slash, is_directory }: &Mount,
        base: Arc<Directory>,
        sections: &DirectorySections,
        on_disk: &BTreeSet<&str>,
    ) -> ControlFlow<(), Tree> {
        let (root, is_on_disk, mut above) =
            (&**root, on_disk.contains(&**root), (base, Overrides::default()));
        for name in ancestors(root) {
            let rest = format!("{}/", root[name.len()..].trim_start_matches('/'));
            above = self.directory(name, (mount, &rest), above, &sections.at(name))?;
        }
        // Where the disk was not looked at, a directory that has a section is taken to be there.
        let start = format!("{root}/");
        let found =
            on_disk.range(start.as_str()..).copied().take_while(|it| it.starts_with(&start));
        let named = sections.starting_with(&start).filter(|_| !is_on_disk);
        let with_parents =
            named.flat_map(|it| it.match_indices('/').map(|at| &it[..at.0]).chain([it]));
        let names = BTreeSet::from_iter(
            with_parents.filter(|it| it.len() > root.len()).chain(found).chain([root]),
        );

        // An `Alias` may as well name a file.
        if !is_directory && names.len() == 1 && !is_on_disk && sections.at(root).is_empty() {
            Arc::make_mut(&mut above.0).adds_no_slash = true;
        }
        let mut tree = Tree {
            mount: mount.clone(),
            root: root.into(),
            needs_slash: *needs_slash,
            is_on_disk,
            ..Tree::default()
        };
        let mut states = BTreeMap::<_, State>::new();
        for name in names {
            let path = format!("{mount}{}", &name[root.len()..]);
            let parent = name.rsplit_once('/').and_then(|it| states.get(it.0)).unwrap_or(&above);
            let state = self.directory(name, (&path, ""), parent.clone(), &sections.at(name))?;
            tree.directories.insert(path.into(), Arc::clone(&state.0));
            states.insert(name, state);
        }
        if !is_on_disk {
            self.guess_wildcards(&mut tree, sections)?;
        }
        ControlFlow::Continue(tree)
    }

    /// A `<Directory>` with wildcards may be for a directory that is not known, so it restricts each path that fits.
    fn guess_wildcards(
        &mut self,
        tree: &mut Tree,
        sections: &DirectorySections,
    ) -> ControlFlow<()> {
        // In order, so that the warnings are.
        for (path, directory) in BTreeMap::from_iter(&mut tree.directories) {
            let path = String::from_utf8_lossy(path);
            let name = format!("{}{}", tree.root, &path[tree.mount.len()..]);
            for (pattern, section) in sections.wildcards_below(&name) {
                let (place, body) = (directory.place.clone(), by_path(pattern, section));
                *directory =
                    self.layer(place, &[&body], Level::Directory(&path, ""), directory)?.into();
            }
        }
        ControlFlow::Continue(())
    }

    /// Adds the sections and the file of the directory with this name on the disk. The two texts are those of
    /// [`Level::Directory`].
    fn directory(
        &mut self,
        name: &str,
        (path, above): (&str, &str),
        parent: State,
        sections: &[&Directive],
    ) -> ControlFlow<(), State> {
        let ((mut directory, mut overrides), level) = (parent, Level::Directory(path, above));
        for &section in sections {
            let place = self.place(section, "a directory's slash");
            directory =
                self.layer(place, &Vec::from_iter(&section.body), level, &directory)?.into();
            overrides = overrides.after(section);
        }
        if let Some(&part) = self.access_files.get(name).filter(|_| overrides.are_allowed()) {
            directory = self.access_file(part, (path, above), &directory)?.into();
        }
        ControlFlow::Continue((directory, overrides))
    }

    /// In a server, several trees may have the same file.
    fn access_file(
        &mut self,
        part: u32,
        (path, above): (&str, &str),
        parent: &Directory,
    ) -> ControlFlow<(), Directory> {
        let (settings, was_engine_on) = (self.compiler.server.clone(), parent.is_engine_on);
        let key = FileKey { part, path: path.into(), above: above.into(), settings, was_engine_on };
        if let Some(known) = self.compiled_files.get(&key) {
            return ControlFlow::Continue(known.over(parent));
        }
        self.sink.confines_errors = true;
        let layer = self.read_file(part, Level::Directory(path, above), was_engine_on)?;
        self.sink.confines_errors = false;
        let directory = layer.over(parent);
        self.compiled_files.extend(self.is_of_server.then_some((key, layer)));
        ControlFlow::Continue(directory)
    }

    fn read_file(
        &mut self,
        part: u32,
        level: Level,
        was_engine_on: bool,
    ) -> ControlFlow<(), Layer> {
        let was_of_server = mem::take(&mut self.is_of_server);
        self.preprocessor.reads_includes = false;
        let body = self.preprocessor.read(part);
        let top = Directive { part, line: 1, ..Directive::default() };
        let layer = match self.report_faults()? {
            Some(why) => {
                let place = self.place(&top, "the file cannot be read");
                let refusal = Some(Rule::new(place.clone(), vec![Action::Refuse(why)]).into());
                Layer { place, refusal, ..Layer::default() }
            }
            None => {
                let place = self.place(&top, "a directory's slash");
                self.read_layer(place, &Vec::from_iter(&body), level, was_engine_on)?
            }
        };
        self.is_of_server = was_of_server;
        ControlFlow::Continue(layer)
    }
}

/// The section as one that hopd cannot test, for the paths below those that fit its pattern.
fn by_path(pattern: &str, section: &Directive) -> Directive {
    let like_section = |name: &str, arguments: String, body| Directive {
        name: name.into(),
        arguments,
        body,
        written_name: section.written_name.clone(),
        ..*section
    };
    // Its rules would take the place of the known directory's, so their requests are denied instead.
    let without_rules = |it: &Directive| match it.name.as_str() {
        "rewriterule" => like_section("require", "all denied".into(), Vec::new()),
        // Any other such directive also ends the rules from above.
        name if name.starts_with("rewrite") => {
            like_section("rewriteengine", "off".into(), Vec::new())
        }
        _ => it.clone(),
    };
    // A wildcard at the path's end would take files too.
    let has_last_wildcard = pattern.rsplit('/').next().is_some_and(|it| it.contains(WILDCARDS));
    let end = if has_last_wildcard { "/" } else { "(?:/|$)" };
    let expression = format!("\"^{}{end}\"", from_wildcards(pattern, "[^/]"));
    let body = section.body.iter().map(without_rules).collect();
    like_section(
        "<untestable",
        String::new(),
        vec![like_section("<directorymatch", expression, body)],
    )
}
