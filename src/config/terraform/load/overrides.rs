//! Merges the blocks of override files into those of the other files.

use std::collections::{HashMap, HashSet};

use crate::config::terraform::report::{Report, invalid};
use crate::hcl::Name;
use crate::hcl::syntax::{Block, Body};

pub fn apply(blocks: &mut Vec<Block>, overriding: Vec<Block>, report: &mut Report) {
    if overriding.is_empty() {
        return;
    }
    let mut by_name: HashMap<_, _> = blocks.iter().enumerate().map(|(index, block)| (identity(block), index)).collect();
    let mut locals = HashMap::new();
    for (index, block) in blocks.iter().enumerate().filter(|(_, block)| &*block.kind == "locals") {
        let names = block.body.attributes.iter().enumerate();
        locals.extend(names.map(|(position, local)| (local.name.clone(), (index, position))));
    }
    for block in overriding {
        match (&*block.kind, by_name.get(&identity(&block))) {
            ("locals", _) => {
                for local in block.body.attributes {
                    match locals.get(&local.name) {
                        Some((index, position)) => blocks[*index].body.attributes[*position] = local,
                        None => report
                            .add(invalid(format!("There is no local.{} to override", local.name), local.name_span)),
                    }
                }
            }
            (kind @ ("moved" | "import" | "removed" | "check"), _) => {
                report.add(invalid(format!("An override file cannot hold a {kind} block"), block.span));
            }
            ("terraform", _) | ("provider", None) => {
                by_name.insert(identity(&block), blocks.len());
                blocks.push(block);
            }
            (_, Some(index)) => merge(&mut blocks[*index].body, block.body),
            (kind, None) => report.add(invalid(format!("There is no such {kind} block to override"), block.span)),
        }
    }
}

fn identity(block: &Block) -> Vec<Name> {
    let alias =
        if &*block.kind == "provider" { block.body.get("alias").and_then(|alias| alias.as_string()) } else { None };
    [&block.kind].into_iter().chain(&block.labels).chain(alias).cloned().collect()
}

/// An argument replaces the one of its name, and blocks replace all of their kind. `lifecycle` is merged in turn.
fn merge(base: &mut Body, mut overriding: Body) {
    let names: HashSet<&Name> = overriding.attributes.iter().map(|attribute| &attribute.name).collect();
    base.attributes.retain(|attribute| !names.contains(&attribute.name));
    if let Some(lifecycle) = base.blocks.iter_mut().find(|block| &*block.kind == "lifecycle") {
        overriding.take_blocks("lifecycle").into_iter().for_each(|block| merge(&mut lifecycle.body, block.body));
    }
    let kinds: HashSet<&Name> = overriding.blocks.iter().map(produced_kind).collect();
    base.blocks.retain(|block| !kinds.contains(produced_kind(block)));
    base.attributes.append(&mut overriding.attributes);
    base.blocks.append(&mut overriding.blocks);
}

fn produced_kind(block: &Block) -> &Name {
    match block.labels.first() {
        Some(label) if &*block.kind == "dynamic" => label,
        _ => &block.kind,
    }
}
