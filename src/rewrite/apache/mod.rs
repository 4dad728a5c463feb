//! Apache's virtual hosts and directories, with the rules that apply in each.

mod substitution;
mod walk;

use std::sync::Arc;

use hashbrown::HashMap;
pub(super) use substitution::Round;
pub use substitution::Substitution;

use super::{Block, Header, Listeners, MapValue, Place, Rule};
use crate::link::template::Name;

/// `STATUS`, which Apache sets so that a later round can read it as `REDIRECT_STATUS`.
pub const STATUS: Name = Name { id: 0, redirects: 0 };

#[derive(Debug, Default)]
pub struct Servers {
    pub listeners: Listeners<Site>,
    /// The text files of `RewriteMap`s.
    pub tables: Vec<Table>,
    pub error_statuses: ErrorStatuses,
}

/// The statuses of the `Redirect`s that answer with an error, by their list, part and line. Their patterns give 404.
pub type ErrorStatuses = HashMap<(usize, u32, u32), u16>;

pub type Table = HashMap<Vec<u8>, MapValue>;

pub(super) fn keys(table: &Table) -> impl Iterator<Item = (String, &MapValue)> {
    table.iter().map(|(key, value)| (String::from_utf8_lossy(key).into(), value))
}

/// A virtual host, or the main server. For `.htaccess` files alone, it has nothing but their tree.
#[derive(Debug, Default)]
pub struct Site {
    /// Set by `UseCanonicalName On`. It then stands before a target that is a path.
    pub canonical_name: Option<String>,
    pub encoded_slashes: EncodedSlashes,
    /// What applies in all its directories, unless they override it. The trees leave it out, so that
    /// servers can share them.
    pub base: Arc<Directory>,
    /// [`Rewrites::above`] for the rules of sections, which see the `DocumentRoot`'s whole path.
    pub above_sections: String,
    /// The `SetEnvIf`s that are outside any section.
    pub environment: Vec<Arc<Block>>,
    pub rewrites: Option<Rewrites>,
    /// `ProxyPass`, the `Redirect`s and `AliasMatch`, in the order that Apache tries them.
    pub mappings: Vec<Arc<Block>>,
    /// One for each `Alias`, and then the `DocumentRoot`'s.
    pub trees: Vec<Arc<Tree>>,
    /// Some rule or `Redirect` turns visitors away.
    pub can_refuse: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum EncodedSlashes {
    #[default]
    Refused,
    Decoded,
    Kept,
}

#[derive(Debug, Default)]
pub struct Tree {
    /// The path in URLs, and the one on the old server's disk, of its top. Neither has a final slash.
    pub mount: String,
    pub root: String,
    /// It does not take `mount` itself.
    pub needs_slash: bool,
    /// `directories` are those that were found on the disk. Otherwise there may be more.
    pub is_on_disk: bool,
    /// By their paths in URLs, without a final slash.
    pub directories: HashMap<Vec<u8>, Arc<Directory>>,
}

/// Blocks in the order that they are tried. Among equals, the deeper or later one comes first.
pub type Ranked = Vec<(Precedence, Arc<Block>)>;

/// What applies in a directory, with all that it inherits from those above it.
#[derive(Debug, Clone, Default)]
pub struct Directory {
    /// Its `.htaccess` or `<Directory>`, or the nearest above it.
    pub place: Place,
    /// Answers every request, because its file or one above it is broken.
    pub refusal: Option<Arc<Rule>>,
    /// The rules of `Require`, and those of `Allow` and `Deny`. In each list, a rule that stops overrides
    /// those after it.
    pub access: [Ranked; 2],
    pub environment: Vec<Arc<Block>>,
    pub rewrites: Option<Arc<Rewrites>>,
    /// The first that applies to a request takes the place of `rewrites`.
    pub section_rewrites: Vec<Arc<SectionRewrites>>,
    /// The `Redirect`s that name no path, since their section does, and then the others.
    pub redirects: [Ranked; 2],
    /// One of them turns visitors away.
    pub has_refusing_redirect: bool,
    pub is_engine_on: bool,
    pub options: RewriteOptions,
    pub adds_no_slash: bool,
    /// Set by `DirectoryIndex`.
    pub index_names: Option<Arc<[String]>>,
    pub headers: Arc<[Header]>,
    /// What `ErrorDocument` does in place of errors. The last that holds counts.
    pub error_rules: Vec<(u16, Arc<Rule>)>,
}

impl Directory {
    pub fn can_refuse(&self) -> bool {
        let of_sections = self.section_rewrites.iter().map(|it| &it.rewrites);
        let rewrites = self.rewrites.as_deref().into_iter().chain(of_sections);
        let redirects = self.redirects.iter().flatten().map(|it| &it.1);
        self.refusal.is_some()
            || self.has_refusing_redirect
            || self.access.iter().any(|it| !it.is_empty())
            || rewrites.flat_map(|it| &it.blocks).chain(redirects).any(|it| it.has_refusal)
    }
}

/// Which kind of section overrides which.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// The rule of a section that hopd cannot test may deny, and overrides nothing.
    Untestable,
    IfInLocation,
    IfInFiles,
    If,
    Location,
    Files,
    DirectoryMatch,
    Directory,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RewriteOptions {
    /// Where the parent's blocks go among a directory's own, if they are inherited.
    pub inherited_at: Option<usize>,
    /// The same for the directories and virtual hosts below, unless they ignore it.
    pub passed_down_at: Option<usize>,
    pub ignores_passed_down: bool,
    pub allows_no_slash: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Rewrites {
    /// The path of the directory that they were written in, with its final slash. Empty for a server's.
    pub directory: String,
    /// What a relative target is relative to, also with a final slash.
    pub base: String,
    /// For rules from above the top of the tree: the part of its path on disk that they see too.
    pub above: String,
    /// They also apply to the directory's own path without its slash.
    pub allows_no_slash: bool,
    pub blocks: Vec<Arc<Block>>,
}

/// The `Rewrite` directives of a section such as `<If>` or `<Location>`.
#[derive(Debug)]
pub struct SectionRewrites {
    pub precedence: Precedence,
    /// It holds for the section's requests.
    pub selector: Rule,
    pub is_engine_on: Option<bool>,
    pub rewrites: Rewrites,
}

impl Tree {
    pub(super) fn has_directory(&self, path: &[u8]) -> bool {
        self.directories.contains_key(path.strip_suffix(b"/").unwrap_or(path))
    }

    fn is_mounted_over(&self, path: &[u8]) -> bool {
        let rest = path.strip_prefix(self.mount.as_bytes());
        rest.is_some_and(|it| it.first().map_or(!self.needs_slash, |&first| first == b'/'))
    }

    fn has_on_disk(&self, path: &[u8]) -> bool {
        self.root.starts_with('/')
            && matches!(path.strip_prefix(self.root.as_bytes()), Some([] | [b'/', ..]))
    }

    /// The deepest directory on `path`, and the length of its own path.
    fn deepest(&self, path: &[u8]) -> Option<(&Directory, usize)> {
        let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
        let ends = ends.skip_while(|&end| end < self.mount.len());
        ends.map_while(|end| Some((&**self.directories.get(&path[..end])?, end))).last()
    }
}
