//! Keeps the imports as the table in `docs/code-map.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// These do no I/O, and do not know the time.
const PURE: [&str; 6] = ["model", "hcl", "config", "planner", "domain", "policy"];
const IMPURE: [&str; 10] = [
    "tokio",
    "sqlx",
    "reqwest",
    "axum",
    "std::fs",
    "std::net::Tcp",
    "std::process",
    "std::env",
    "Instant::now",
    "Timestamp::now",
];

#[test]
fn imports_run_as_the_code_map_says() {
    let map = code_map();
    let folders = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).filter(|path| path.is_dir());
    let modules: BTreeMap<String, PathBuf> =
        folders.map(|path| (path.file_name().unwrap().display().to_string(), path)).collect();
    assert!(map.keys().eq(modules.keys()), "the map has {:?}", map.keys());

    let import = Regex::new(r"crate::(\w+|\{[^;]*)").unwrap();
    for (module, folder) in &modules {
        let mut imported = BTreeSet::new();
        for (file, code) in product_code(folder) {
            let words = import.captures_iter(&code).flat_map(|found| words(&found[1]));
            imported.extend(words.filter(|word| modules.contains_key(word) && word != module));
            assert!(module == "store" || !(code.contains("sqlx::") || code.contains("rusqlite::")), "{file:?} has SQL");
            let impurity = IMPURE.iter().find(|name| PURE.contains(&&**module) && code.contains(*name));
            assert_eq!(impurity, None, "{file:?}");
        }
        assert_eq!(imported, map[module], "the imports of {module}");
    }
}

/// The modules that each module imports: the first and last cells of the table's rows.
fn code_map() -> BTreeMap<String, BTreeSet<String>> {
    let row = Regex::new(r"(?m)^\| `src/(\w+)` \|.*\|(.*)\|$").unwrap();
    let rows = row.captures_iter(include_str!("../../docs/code-map.md"));
    rows.map(|row| (row[1].to_owned(), words(&row[2]).into_iter().collect())).collect()
}

fn product_code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        Vec::new()
    } else if path.is_dir() {
        entries(path).flat_map(|entry| product_code(&entry)).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let code = fs::read_to_string(path).unwrap();
        vec![(path.to_owned(), code.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
    } else {
        Vec::new()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
