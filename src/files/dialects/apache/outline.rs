//! The main server and its virtual hosts, with the directives that say where their files are.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern};

use super::{preprocessor::Preprocessor, syntax::Directive};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The directives of a virtual host, and of the main server around it.
pub(super) struct Outline<'d> {
    /// `None` for the main server.
    pub section: Option<&'d Directive>,
    pub own: Vec<&'d Directive>,
    pub main: &'d [&'d Directive],
}

impl<'d> Outline<'d> {
    /// `main` are the directives of `top` that are not virtual hosts. The main server comes first.
    pub fn all(top: &'d [Directive], main: &'d [&'d Directive]) -> Vec<Self> {
        let hosts = top.iter().filter(|it| it.is_virtual_host());
        let hosts = hosts.map(|it| Self { section: Some(it), own: it.body.iter().collect(), main });
        [Self { section: None, own: main.to_vec(), main: &[] }].into_iter().chain(hosts).collect()
    }

    /// Its own directives of this name.
    pub fn named(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &'d Directive> {
        self.own.iter().copied().filter(move |it| it.name == name)
    }

    /// The directive of this name that counts.
    pub fn setting(&self, name: &str) -> Option<&'d Directive> {
        self.main.iter().chain(&self.own).copied().rfind(|it| it.name == name)
    }

    /// The path in URLs and on the disk of each `Alias`, and last those of the `DocumentRoot`, if it has one.
    pub fn mounts(&self, files: &Preprocessor) -> Vec<(String, String)> {
        let is_alias = |it: &&&Directive| {
            matches!(it.name.as_str(), "alias" | "scriptalias" | "wsgiscriptalias")
        };
        let aliases = self.own.iter().chain(self.main).filter(is_alias).filter_map(|it| {
            let [mount, root, ..] = &it.words().ok()?[..] else { return None };
            Some((mount.trim_end_matches('/').into(), files.locate(root)))
        });
        aliases
            .chain(self.setting("documentroot").map(|it| (String::new(), files.locate(&it.word()))))
            .collect()
    }

    pub fn directory_sections(&self, files: &Preprocessor) -> DirectorySections<'d> {
        let mut sections = DirectorySections::default();
        let all = self.main.iter().chain(&self.own).filter(|it| it.is_plain_directory());
        for (order, &section) in all.enumerate() {
            let path = files.locate(&section.word());
            match Pattern::new(&path).ok().filter(|_| path.contains(WILDCARDS)) {
                Some(pattern) => sections.by_pattern.push((pattern, (order, section))),
                None => sections.by_path.entry(path).or_default().push((order, section)),
            }
        }
        sections
    }
}

/// The `<Directory>`s that name a path and not an expression, each with its place in the order written.
#[derive(Default)]
pub(super) struct DirectorySections<'d> {
    by_path: BTreeMap<String, Vec<(usize, &'d Directive)>>,
    by_pattern: Vec<(Pattern, (usize, &'d Directive))>,
}

impl<'d> DirectorySections<'d> {
    /// Those for this very directory, in the order written.
    pub fn at(&self, path: &str) -> Vec<&'d Directive> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matching =
            self.by_pattern.iter().filter(|it| it.0.matches_with(path, options)).map(|it| &it.1);
        let mut found =
            Vec::from_iter(self.by_path.get(path).into_iter().flatten().chain(matching));
        found.sort_by_key(|it| it.0);
        found.into_iter().map(|it| it.1).collect()
    }

    /// The paths that start so.
    pub fn below(&self, start: &str) -> impl Iterator<Item = &str> {
        let from = self.by_path.range(start.to_owned()..).map(|it| it.0.as_str());
        from.take_while(move |it| it.starts_with(start))
    }

    /// Whether an `.htaccess` may be read anywhere in the tree at this path.
    pub fn allow_override_in(&self, root: &str) -> bool {
        let plain = self
            .by_path
            .iter()
            .flat_map(|(path, all)| all.iter().map(move |it| (path.as_str(), it.1)));
        let starts = self.by_pattern.iter().filter_map(|(it, (_, section))| {
            Some((it.as_str().split(WILDCARDS).next()?, *section))
        });
        plain.chain(starts).any(|(path, section)| {
            section.allows_override() == Some(true)
                && (root.starts_with(path) || path.starts_with(root))
        })
    }
}

impl Directive {
    pub fn is_virtual_host(&self) -> bool {
        self.name == "<virtualhost"
    }

    pub fn is_plain_directory(&self) -> bool {
        self.name == "<directory" && !self.arguments.starts_with('~')
    }

    /// What a `<Directory>` says of `.htaccess` files, if anything.
    pub fn allows_override(&self) -> Option<bool> {
        let setting = self.body.iter().rfind(|it| it.name == "allowoverride")?;
        Some(!setting.word().eq_ignore_ascii_case("none"))
    }
}
