//! The main server and its virtual hosts, with the directives that say where their files are.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use glob::{MatchOptions, Pattern};

use super::{preprocessor::Preprocessor, syntax::Directive};
use crate::files::dialects::WILDCARDS;

/// What the main server has for its virtual hosts. There may be thousands of both, so it is sorted once.
pub(super) struct Main<'d> {
    /// Its directives, but for virtual hosts and `directories`.
    settings: Vec<&'d Directive>,
    directories: DirectoryIndex<'d>,
}

impl<'d> Main<'d> {
    pub fn new(top: &'d [Directive], files: &Preprocessor) -> Self {
        let is_setting = |it: &&Directive| !it.is_virtual_host() && !it.is_plain_directory();
        Self {
            settings: top.iter().filter(is_setting).collect(),
            directories: DirectoryIndex::new(top, files),
        }
    }
}

/// The directives of a virtual host, and of the main server around it.
pub(super) struct Outline<'d> {
    /// `None` for the main server.
    pub section: Option<&'d Directive>,
    pub own: Vec<&'d Directive>,
    pub main: &'d [&'d Directive],
    main_directories: &'d DirectoryIndex<'d>,
}

/// The path in URLs, and the one on the disk, of an `Alias` or a `DocumentRoot`. Neither has a final slash.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Mount {
    pub path: String,
    pub root: String,
    /// It was written with a final slash, so it does not take `path` itself.
    pub needs_slash: bool,
    /// `root` was written with a final slash, so it is not a file.
    pub is_directory: bool,
}

impl<'d> Outline<'d> {
    /// The main server comes first.
    pub fn all(top: &'d [Directive], main: &'d Main<'d>) -> Vec<Self> {
        let Main { settings, directories: main_directories } = main;
        let hosts = top.iter().filter(|it| it.is_virtual_host()).map(|it| Self {
            section: Some(it),
            own: it.body.iter().collect(),
            main: settings,
            main_directories,
        });
        let first = Self { section: None, own: settings.clone(), main: &[], main_directories };
        [first].into_iter().chain(hosts).collect()
    }

    /// Its own directives of this name.
    pub fn named(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &'d Directive> {
        self.own.iter().copied().filter(move |it| it.name == name)
    }

    /// The directive of this name that counts.
    pub fn setting(&self, name: &str) -> Option<&'d Directive> {
        self.main.iter().chain(&self.own).copied().rfind(|it| it.name == name)
    }

    /// Each `Alias`, and last the `DocumentRoot`, if it has one.
    pub fn mounts(&self, files: &Preprocessor) -> Vec<Mount> {
        let aliases =
            self.own.iter().chain(self.main).filter(|it| it.is_alias()).filter_map(|it| {
                let [path, root, ..] = &it.words().ok()?[..] else { return None };
                let needs_slash = path.ends_with('/');
                Some(Mount {
                    path: path.trim_end_matches('/').into(),
                    root: files.locate(root),
                    needs_slash,
                    is_directory: root.ends_with('/'),
                })
            });
        let root = self.setting("documentroot").map(|it| files.locate(&it.word()));
        aliases.chain(root.map(|root| Mount { root, ..Mount::default() })).collect()
    }

    pub fn directory_sections(&self, files: &Preprocessor) -> DirectorySections<'d> {
        let own = DirectoryIndex::new(self.section.map_or(&[], |it| &it.body), files);
        DirectorySections { main: self.main_directories, own }
    }
}

/// The `<Directory>`s that name a path and not an expression, each with its place in the order written.
#[derive(Default)]
struct DirectoryIndex<'d> {
    by_path: BTreeMap<String, Vec<(usize, &'d Directive)>>,
    by_pattern: Vec<(Pattern, (usize, &'d Directive))>,
    /// How the paths start of those that allow `.htaccess` files.
    overridable: BTreeSet<String>,
}

impl<'d> DirectoryIndex<'d> {
    fn new(body: &'d [Directive], files: &Preprocessor) -> Self {
        let mut index = Self::default();
        for (order, section) in body.iter().filter(|it| it.is_plain_directory()).enumerate() {
            let path = files.locate(&section.word());
            if Overrides::default().after(section).are_allowed() {
                index.overridable.extend(path.split(WILDCARDS).next().map(String::from));
            }
            match Pattern::new(&path).ok().filter(|_| path.contains(WILDCARDS)) {
                Some(pattern) => index.by_pattern.push((pattern, (order, section))),
                None => index.by_path.entry(path).or_default().push((order, section)),
            }
        }
        index
    }

    fn at(&self, path: &str) -> impl Iterator<Item = &'d Directive> {
        let matching = self.by_pattern.iter().filter(|it| matches(&it.0, path)).map(|it| &it.1);
        let mut found =
            Vec::from_iter(self.by_path.get(path).into_iter().flatten().chain(matching));
        found.sort_by_key(|it| it.0);
        found.into_iter().map(|it| it.1)
    }
}

fn matches(pattern: &Pattern, path: &str) -> bool {
    pattern
        .matches_with(path, MatchOptions { require_literal_separator: true, ..MatchOptions::new() })
}

/// The plain `<Directory>`s that apply in one server.
pub(super) struct DirectorySections<'d> {
    main: &'d DirectoryIndex<'d>,
    own: DirectoryIndex<'d>,
}

impl<'d> DirectorySections<'d> {
    fn both(&self) -> impl Iterator<Item = &DirectoryIndex<'d>> {
        [self.main, &self.own].into_iter()
    }

    /// Those for this very directory, in the order that they apply.
    pub fn at(&self, path: &str) -> Vec<&'d Directive> {
        self.both().flat_map(|it| it.at(path)).collect()
    }

    /// The virtual host's own that may apply in the tree at this path, in the order written.
    pub fn own_around(&self, root: &str) -> impl Iterator<Item = &'d Directive> {
        let is_related =
            |path: &str| Path::new(path).starts_with(root) || Path::new(root).starts_with(path);
        let named = self.own.by_path.iter().filter(|it| is_related(it.0)).flat_map(|it| it.1);
        let all = named.chain(self.own.by_pattern.iter().map(|it| &it.1));
        BTreeMap::from_iter(all.copied()).into_values()
    }

    /// The paths that start so.
    pub fn starting_with(&self, start: &str) -> impl Iterator<Item = &str> {
        self.both().flat_map(move |it| {
            let from = it.by_path.range(start.to_owned()..).map(|it| it.0.as_str());
            from.take_while(move |it| it.starts_with(start))
        })
    }

    /// Those with wildcards that could match a directory below `root`, each with its path.
    pub fn wildcards_below(&self, root: &str) -> impl Iterator<Item = (&str, &'d Directive)> {
        let depth = root.matches('/').count();
        self.both().flat_map(|it| &it.by_pattern).filter_map(move |(pattern, (_, section))| {
            let (path, (end, _)) =
                (pattern.as_str(), pattern.as_str().match_indices('/').nth(depth)?);
            matches(&Pattern::new(&path[..end]).ok()?, root).then_some((path, *section))
        })
    }

    /// Whether an `.htaccess` may be read anywhere in the tree at this path.
    pub fn allow_override_in(&self, root: &str) -> bool {
        self.both().map(|it| &it.overridable).any(|starts| {
            root.char_indices().any(|(end, _)| starts.contains(&root[..end]))
                || starts.range(root.to_owned()..).next().is_some_and(|it| it.starts_with(root))
        })
    }

    /// The directories above `root` whose `.htaccess` is read.
    pub fn overridable_above<'r>(&self, root: &'r str) -> impl Iterator<Item = &'r str> {
        let mut overrides = Overrides::default();
        ancestors(root).filter(move |path| {
            overrides = self.at(path).into_iter().fold(overrides, Overrides::after);
            overrides.are_allowed()
        })
    }
}

/// The directories above this one, from the top, which is the empty path.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.match_indices('/').map(|it| it.0).filter(|&end| end > 0);
    [0].into_iter().chain(ends).filter(|_| !path.is_empty()).map(|end| &path[..end])
}

impl Directive {
    pub fn is_virtual_host(&self) -> bool {
        self.name == "<virtualhost"
    }

    pub fn is_alias(&self) -> bool {
        matches!(self.name.as_str(), "alias" | "scriptalias" | "wsgiscriptalias")
    }

    pub fn is_plain_directory(&self) -> bool {
        self.name == "<directory" && !self.arguments.starts_with('~')
    }
}

/// Whether a directory's `.htaccess` is read. Each of the two directives is inherited on its own.
#[derive(Clone, Copy, Default)]
pub(super) struct Overrides {
    /// `AllowOverride`
    by_class: bool,
    /// `AllowOverrideList`
    by_name: bool,
}

impl Overrides {
    pub const ALL: Self = Self { by_class: true, by_name: true };

    /// What holds once a `<Directory>` has been applied.
    pub fn after(self, section: &Directive) -> Self {
        let allows = |name| {
            let setting = section.body.iter().rfind(|it| it.name == name)?;
            Some(!setting.word().eq_ignore_ascii_case("none"))
        };
        Self {
            by_class: allows("allowoverride").unwrap_or(self.by_class),
            by_name: allows("allowoverridelist").unwrap_or(self.by_name),
        }
    }

    pub fn are_allowed(self) -> bool {
        self.by_class || self.by_name
    }
}
