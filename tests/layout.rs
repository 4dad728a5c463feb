//! The rules of `docs/architecture.md` that the compiler does not enforce.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.into())),
    }
}

/// The top-level modules, in the order of the table in the architecture page.
fn layers() -> Vec<String> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let (_, section) = page.split_once("## Modules").unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)(?:/|\.rs)` \|").unwrap();
    let table = section.split("\n## ").next().unwrap();
    row.captures_iter(table).map(|it| it[1].to_owned()).filter(|it| it != "src").collect()
}

/// The modules of `database/`, in the order of the table in its `mod.rs`.
fn database_layers(root: &str) -> Vec<String> {
    let row = Regex::new(r"(?m)^//! \| `(\w+)(?:/|\.rs)` \|").unwrap();
    row.captures_iter(root).map(|it| it[1].to_owned()).collect()
}

/// The first names in the paths that start with `prefix`, in a file's code.
fn names_after(prefix: &str, text: &str) -> Vec<String> {
    let code = Regex::new(r"(?m)^\s*//.*").unwrap().replace_all(text, "");
    let first_word = Regex::new(r"\w+").unwrap();
    let mut names = Vec::new();
    for (at, _) in code.match_indices(prefix) {
        let (after, mut depth) = (&code[at + prefix.len()..], 0);
        // A name comes first, or follows the opening brace or a comma of the outermost group.
        let mut starts = Vec::from_iter((!after.starts_with('{')).then_some(0));
        for (at, byte) in after.bytes().enumerate() {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
            if depth == 0 {
                break;
            }
            let has_more = !after[at + 1..].trim_start().starts_with('}');
            starts.extend((depth == 1 && (at == 0 || byte == b',') && has_more).then_some(at));
        }
        names.extend(
            starts.iter().map(|&at| first_word.find(&after[at..]).unwrap().as_str().into()),
        );
    }
    names
}

#[test]
fn a_module_imports_only_from_those_listed_before_it() {
    let layers = layers();
    let position = |name: &str| {
        let found = layers.iter().position(|it| it == name);
        found.unwrap_or_else(|| panic!("{name} is not in the table of modules"))
    };
    let mut checked = 0;
    for path in sources(Path::new("src")) {
        let module = Path::new(path.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        for import in names_after("crate::", &fs::read_to_string(&path).unwrap()) {
            assert!(position(&import) <= position(module), "{} imports {import}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 300, "{checked}");
}

#[test]
fn the_modules_of_the_database_import_one_way() {
    let root = fs::read_to_string("src/database/mod.rs").unwrap();
    let layers = database_layers(&root);
    // A name that `mod.rs` exports counts as the module that it comes from.
    let position = |name: &str| {
        let exports = |layer| names_after(&format!("pub use {layer}::"), &root);
        let found =
            layers.iter().position(|it| it == name || exports(it).iter().any(|it| it == name));
        found.unwrap_or_else(|| panic!("{name} is not in the table of database/mod.rs"))
    };
    let mut checked = 0;
    for path in
        sources(Path::new("src/database")).iter().filter(|it| !it.ends_with("database/mod.rs"))
    {
        let module = Path::new(path.iter().nth(2).unwrap()).file_stem().unwrap().to_str().unwrap();
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        let depth = path.iter().count() - 2 - usize::from(path.ends_with("mod.rs"));
        let mut names = names_after("database::", code);
        names.extend(names_after(&format!("use {}", "super::".repeat(depth)), code));
        for name in names {
            assert!(position(&name) <= position(module), "{} imports {name}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn few_files_outside_its_folder_name_linkctrl() {
    let mut naming = sources(Path::new("src"));
    naming.retain(|path| {
        !path.starts_with("src/linkctrl")
            && fs::read_to_string(path).unwrap().to_lowercase().contains("linkctrl")
    });
    assert!((1..=10).contains(&naming.len()), "{naming:?}");
}
