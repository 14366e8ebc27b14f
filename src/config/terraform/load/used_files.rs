//! Which files the file functions of a configuration can reach.

use std::collections::BTreeSet;

use crate::config::terraform::module::Module;
use crate::hcl::syntax::{Call, Expr, ExprKind, Node, Part, walk};
use crate::hcl::{path, reads_files};
use crate::model::Files;

pub enum UsedFiles {
    Only(BTreeSet<String>),
    /// A name is computed, so it could be any.
    Any,
}

impl UsedFiles {
    pub fn find(root: &str, files: &Files, modules: &[Module]) -> Self {
        let mut names = Some(BTreeSet::new());
        for module in modules {
            for expr in module.items.iter().flat_map(|item| item.expressions()) {
                walk(expr, &mut |node, _| match node {
                    Node::Call(call) if reads_files(&call.name) => {
                        match (named_file(root, files, module, call), &mut names) {
                            (Some(name), Some(names)) => drop(names.insert(name)),
                            _ => names = None,
                        }
                    }
                    _ => {}
                });
            }
        }
        names.map_or(Self::Any, Self::Only)
    }

    pub fn holds(&self, name: &str) -> bool {
        match self {
            Self::Only(names) => names.contains(name),
            Self::Any => true,
        }
    }
}

/// The one file that a call reads, if that can be told without evaluating it.
fn named_file(root: &str, files: &Files, module: &Module, call: &Call) -> Option<String> {
    let argument = call.arguments.first().filter(|_| !matches!(&*call.name, "fileset" | "templatestring"))?;
    let folder = |expr: &Expr| match expr.as_reference()? {
        (name, [step]) if &**name == "path" && &**step.name()? == "module" => {
            Some(path::relative(root, &module.folder))
        }
        (name, [_]) if &**name == "path" => Some(".".to_owned()),
        _ => None,
    };
    let piece = |part: &Part| match part {
        Part::Text(text) => Some(text.to_string()),
        Part::Value(expr) => folder(expr),
        _ => None,
    };
    let given = match &argument.kind {
        ExprKind::Template(parts) => parts.iter().map(piece).collect::<Option<String>>()?,
        _ => argument.as_string()?.to_string(),
    };
    let name = path::resolve(root, &given)?;
    let names_others =
        |text: &[u8]| ["file", "templatestring"].iter().any(|f| memchr::memmem::find(text, f.as_bytes()).is_some());
    let reads_more = &*call.name == "templatefile" && files.get(&name).is_some_and(|template| names_others(template));
    (!reads_more).then_some(name)
}
