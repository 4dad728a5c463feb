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

/// The top-level modules that a file's code names.
fn imports(text: &str) -> Vec<String> {
    let code = Regex::new(r"(?m)^\s*//.*").unwrap().replace_all(text, "");
    let [inner_group, first_word] = [r"::\{[^{}]*\}", r"\w+"].map(|it| Regex::new(it).unwrap());
    let mut names = Vec::new();
    for after in code.split("crate::").skip(1) {
        let mut paths = after.split(';').next().unwrap().to_owned();
        if paths.starts_with('{') {
            while inner_group.is_match(&paths) {
                paths = inner_group.replace_all(&paths, "").into();
            }
        } else {
            paths.truncate(paths.find(',').unwrap_or(paths.len()));
        }

        names.extend(paths.split(',').filter_map(|it| Some(first_word.find(it)?.as_str().into())));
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
        for import in imports(&fs::read_to_string(&path).unwrap()) {
            assert!(position(&import) <= position(module), "{} imports {import}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 300, "{checked}");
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
