//! Whether a file is a server's configuration, and which other files that needs.

use super::{
    maps::text_file,
    outline::{Main, Outline},
    preprocessor::Preprocessor,
    rewrite, syntax,
};
use crate::files::dialects::{Bundle, Format, ReadOptions};

/// No `.htaccess` may have these.
const ONLY_IN_SERVER: &str = "<virtualhost <directory <directorymatch <proxy <macro include includeoptional \
    servername serverroot documentroot listen loadmodule rewritemap";

pub fn is_of_server(bundle: &Bundle, options: ReadOptions) -> bool {
    let text = match bundle.parts.first() {
        _ if options.format == Format::ApacheConf => return true,
        // This is a tree.
        Some(first) if first.path.ends_with(".htaccess") && bundle.includes.is_empty() => {
            return false;
        }
        Some(first) => first.text.as_deref().unwrap_or_default(),
        None => return false,
    };
    let (mut all, mut patterns) = (syntax::parse(0, text).unwrap_or_default(), Vec::new());
    while let Some(directive) = all.pop() {
        if ONLY_IN_SERVER.split(' ').any(|it| it == directive.name) {
            return true;
        }
        if directive.name == "rewriterule" {
            patterns.extend(rewrite::split(&directive.arguments).map(|it| it.0.to_owned()));
        }
        all.extend(directive.body);
    }
    // Unless the file's name says otherwise, rules that could match only in a server are taken for a server's.
    let needs_no_slash = |it: &String| {
        it.strip_prefix('^')
            .is_some_and(|it| it.starts_with(|c: char| c.is_alphanumeric() || c == '$'))
    };
    !options.is_format_inferred
        && patterns.iter().any(|it| rewrite::needs_slash(it))
        && !patterns.iter().any(needs_no_slash)
}

/// What a server's configuration needs, as far as the files that the bundle has already tell.
pub struct Needs {
    /// The paths and globs of the includes, the maps and the `.htaccess` files above a tree that the bundle lacks.
    pub files: Vec<String>,
    /// The directories in which `.htaccess` files count.
    pub trees: Vec<String>,
}

impl Needs {
    pub fn of(bundle: &Bundle) -> Self {
        let mut files = Preprocessor::new(bundle, true);
        let (top, mut trees) = (files.read(0), Vec::new());
        let main = Main::new(&top, &files);
        for outline in Outline::all(&top, &main) {
            for path in outline.named("rewritemap").filter_map(text_file) {
                files.parts_at(&path);
            }
            let sections = outline.directory_sections(&files);
            for root in outline.mounts(&files).into_iter().map(|it| it.root) {
                for path in sections.overridable_above(&root) {
                    files.parts_at(&format!("{}/.htaccess", glob::Pattern::escape(path)));
                }
                trees.extend(
                    Some(root).filter(|it| !it.is_empty() && sections.allow_override_in(it)),
                );
            }
        }
        Self { files: files.missing, trees }
    }
}
