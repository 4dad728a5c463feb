//! `RewriteMap`.

use std::ops::ControlFlow;

use super::{Config, syntax::Directive};
use crate::{
    files::dialects::Lines,
    link::{Invalid, template::Function},
    rewrite::{MapValue, apache::Table},
};

/// The path of the map's file, if it is one that hopd reads.
pub(super) fn text_file(map: &Directive) -> Option<String> {
    let words = map.words().ok()?;
    let (kind, path) = words.get(1)?.split_once(':').unwrap_or(("txt", &words[1]));
    kind.eq_ignore_ascii_case("txt").then(|| path.into())
}

impl Config<'_, '_> {
    /// Makes a map known to the rules that are compiled next.
    pub fn add_map(&mut self, map: &Directive) -> ControlFlow<()> {
        let source = map.words().ok().and_then(|it| it.into_iter().nth(1)).unwrap_or_default();
        let function = match (source.to_ascii_lowercase().as_str(), text_file(map)) {
            (lower, _) if lower.starts_with("dbm") => Err(Invalid::new(
                &map.word(),
                "is a dbm: map: write txt: and the text file that it was made from",
            )),
            ("int:tolower", _) => Ok(Function::ToLower),
            ("int:toupper", _) => Ok(Function::ToUpper),
            ("int:escape", _) => Ok(Function::Escape),
            ("int:unescape", _) => Ok(Function::Unescape),
            (_, Some(path)) => match self.table(&path) {
                Ok(index) => Ok(Function::Table(index)),
                Err(why) => {
                    return self.error(map, Invalid::new(&self.preprocessor.locate(&path), why));
                }
            },
            _ => Err(Invalid::new(&source, "is not a map that hopd reads: only txt: and int: are")),
        };
        self.compiler.server.maps.get_or_insert_default().insert(map.word(), function);
        ControlFlow::Continue(())
    }

    fn table(&mut self, path: &str) -> Result<usize, String> {
        let Some(&[part]) = self.preprocessor.parts_at(path) else {
            return Err("is not a file".into());
        };
        if let Some(&known) = self.table_of.get(&part) {
            return Ok(known);
        }
        let mut table = Table::new();
        for (line, text) in Lines::non_blank(self.bundle.parts[part as usize].text.as_ref()?) {
            let mut words = text.split_ascii_whitespace();
            if let Some((key, value)) =
                words.next().zip(words.next()).filter(|_| !text.starts_with('#'))
            {
                table.entry(key.into()).or_insert(MapValue {
                    value: value.into(),
                    part,
                    line: line as u32,
                });
            }
        }
        self.tables.push(table);
        Ok(*self.table_of.entry(part).or_insert(self.tables.len() - 1))
    }
}
