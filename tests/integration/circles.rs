//! No files of `src` import each other in a circle.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, Visibility};
use walkdir::WalkDir;

/// A module's or an item's path, from the crate's root or as it is written.
type Names = Vec<String>;

#[test]
fn no_files_import_each_other_in_a_circle() {
    let files = read_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut graph = DiGraph::<String, ()>::new();
    let nodes: BTreeMap<_, _> = files.keys().map(|module| (module, graph.add_node(module.join("::")))).collect();
    for (module, file) in &files {
        for used in file.used.iter().filter_map(|path| defining_file(&files, module, path)) {
            graph.update_edge(nodes[module], nodes[&used], ());
        }
    }
    assert!(graph.edge_count() > files.len(), "the imports were not understood");
    let circles = tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1);
    let circles: Vec<Vec<_>> = circles.map(|members| members.iter().map(|node| &graph[*node]).collect()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[derive(Default)]
struct File {
    /// What each `use` calls its item, and the item's path.
    imported: BTreeMap<String, Names>,
    /// Every path in its code. A `pub use` only passes an item on, so it is not among them.
    used: Vec<Names>,
}

fn read_files(root: &Path) -> BTreeMap<Names, File> {
    let entries = WalkDir::new(root).into_iter().filter_entry(|entry| entry.path().file_stem().unwrap() != "tests");
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let mut files = BTreeMap::new();
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let stem = path.strip_prefix(root).unwrap().with_extension("");
        let module = stem.iter().map(|name| name.display().to_string()).filter(|name| name != "mod" && name != "lib");
        let mut file = File::default();
        file.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
        files.insert(module.collect(), file);
    }
    files
}

/// The file that defines what `path` names in `module`. `None` for another crate's item, or a module itself.
fn defining_file(files: &BTreeMap<Names, File>, module: &Names, path: &[String]) -> Option<Names> {
    let (name, rest) = path.split_first()?;
    let child = [module.clone(), vec![name.clone()]].concat();
    match name.as_str() {
        "crate" => defining_file(files, &Vec::new(), rest),
        "super" => defining_file(files, &module.split_last()?.1.to_vec(), rest),
        "self" => defining_file(files, module, rest),
        _ if files.contains_key(&child) => defining_file(files, &child, rest),
        _ => match files[module].imported.get(name) {
            Some(origin) if origin[0] == *name => None,
            Some(origin) => defining_file(files, module, &[origin, rest].concat()),
            None => Some(module.clone()),
        },
    }
}

impl File {
    fn import(&mut self, mut path: Names, tree: &UseTree, is_used: bool) {
        let name = match tree {
            UseTree::Path(step) => {
                return self.import([path, vec![step.ident.to_string()]].concat(), &step.tree, is_used);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.import(path.clone(), item, is_used));
            }
            UseTree::Name(own) if own.ident == "self" => path.last().unwrap().clone(),
            UseTree::Name(own) => {
                path.push(own.ident.to_string());
                own.ident.to_string()
            }
            UseTree::Rename(renamed) => {
                path.push(renamed.ident.to_string());
                renamed.rename.to_string()
            }
            UseTree::Glob(_) => {
                path.push("*".to_owned());
                return self.used.extend(is_used.then_some(path));
            }
        };
        self.used.extend(is_used.then(|| path.clone()));
        self.imported.insert(name, path);
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(ItemMod { attrs, .. }) if attrs.iter().any(is_condition) => {}
            Item::Use(ItemUse { tree, vis, .. }) => self.import(Vec::new(), tree, matches!(vis, Visibility::Inherited)),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name may be a variable. If it is an import, the `use` has counted already.
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// `#[cfg(test)]` is the only one on a module.
fn is_condition(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
}
