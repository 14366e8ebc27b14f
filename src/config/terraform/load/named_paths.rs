//! What can be told of the paths in file functions without evaluating anything.

use crate::config::terraform::module::Module;
use crate::hcl::syntax::{Call, Expr, ExprKind, Node, Part, walk};
use crate::hcl::{FileSystem, may_read_files, path, reads_files};

pub enum NamedPath {
    File(String),
    /// With the folder that the path starts with, if it spells one out.
    Computed {
        folder: Option<String>,
    },
}

/// One for each call of a file function.
pub fn named_paths(root: &str, modules: &[Module], files: &dyn FileSystem) -> Vec<NamedPath> {
    let of_module = |module| {
        let calls = Module::expressions(module).flat_map(file_calls);
        calls.map(move |call| named_path(root, module, call, files))
    };
    modules.iter().flat_map(of_module).collect()
}

pub fn file_calls(expr: &Expr) -> Vec<&Call> {
    let mut calls = Vec::new();
    walk(expr, &mut |node, _| match node {
        Node::Call(call) if reads_files(&call.name) => calls.push(call),
        _ => {}
    });
    calls
}

pub fn named_path(root: &str, module: &Module, call: &Call, files: &dyn FileSystem) -> NamedPath {
    let argument = if &*call.name == "templatestring" { None } else { call.arguments.first() };
    let Some((text, is_whole)) = argument.map(|argument| leading_text(root, module, argument)) else {
        return NamedPath::Computed { folder: None };
    };
    if is_whole && &*call.name != "fileset" {
        let reads_more = |path: &str| {
            &*call.name == "templatefile"
                && files.read(path).is_ok_and(|found| found.is_some_and(|t| may_read_files(&t)))
        };
        let named = path::resolve(root, &text).filter(|path| !reads_more(path));
        return named.map_or(NamedPath::Computed { folder: None }, NamedPath::File);
    }
    let start = if is_whole { &text } else { text.rsplit_once('/').map_or("", |(folder, _)| folder) };
    let folder = (!text.starts_with('/')).then(|| path::resolve(root, start));
    if let Some(None) = folder {
        files.note_outside();
    }
    NamedPath::Computed { folder: folder.flatten() }
}

/// The text that an expression is known to start with, and whether that is all of it.
fn leading_text(root: &str, module: &Module, expr: &Expr) -> (String, bool) {
    let folder = |expr: &Expr| match expr.as_reference()? {
        (name, [step]) if &**name == "path" && &**step.name()? == "module" => {
            Some(path::relative(root, &module.folder))
        }
        (name, [_]) if &**name == "path" => Some(".".to_owned()),
        _ => None,
    };
    let ExprKind::Template(parts) = &expr.kind else {
        let whole = expr.as_string().map(ToString::to_string).or_else(|| folder(expr));
        return whole.map_or((String::new(), false), |whole| (whole, true));
    };
    let piece = |part: &Part| match part {
        Part::Text(text) => Some(text.to_string()),
        Part::Value(expr) => folder(expr),
        _ => None,
    };
    let known: Vec<String> = parts.iter().map_while(piece).collect();
    (known.concat(), known.len() == parts.len())
}
