//! Checks names and types. One mistake of this kind makes Traefik refuse every key.

use std::sync::LazyLock;

use regex::Regex;

use super::schema;
use super::tree::{Kind, Node, Problem};
use crate::model::nearest_name;

/// Seconds, or Go's form, such as `1m30s`.
static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?([0-9]+|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$").expect("the expression is valid")
});

pub fn fields(root: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    member(root, schema::ROOT, &mut problems);
    problems
}

fn field(node: &Node, of_type: &str, problems: &mut Vec<Problem>) {
    let is_folder = of_type.starts_with("[]") || schema::fields_of(of_type).is_some();
    if is_folder && node.children.is_empty() && !of_type.ends_with('?') {
        problems.push(node.problem(Kind::RefusesAll, "is a key, and must be a folder with keys in it"));
    } else if let Some(member_type) = of_type.strip_prefix("[]") {
        node.children.values().for_each(|child| member(child, member_type, problems));
    } else if matches!(of_type, "texts" | "ints")
        && !node.children.is_empty()
        && node.children.values().all(|child| child.children.is_empty())
    {
        let doubt = node.problem(Kind::Doubt, "is a list, so Traefik passes over its keys that are not numbers");
        problems.push(Problem { fingerprint: Some(node.fingerprint()), ..doubt });
        member(node, of_type, problems);
    } else if !is_folder && !node.children.is_empty() && !matches!(of_type, "any" | "ignored") {
        problems.push(node.problem(Kind::RefusesAll, "has keys under it, and must be a single value or a list"));
    } else {
        member(node, of_type, problems);
    }
}

fn member(node: &Node, of_type: &str, problems: &mut Vec<Problem>) {
    let Some(fields) = schema::fields_of(of_type) else {
        if let Some(expected) = expected(node, of_type)
            && !node.is_withheld
        {
            problems.push(node.problem(Kind::RefusesAll, format!("must be {expected}")));
        }
        return;
    };
    for (name, child) in &node.children {
        if let Some((_, of_type)) = fields.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            field(child, of_type, problems);
            continue;
        }
        let nearest = nearest_name(name, fields.iter().map(|(known, _)| *known));
        problems.push(if nearest.is_some() || child.name.starts_with('[') {
            child.problem(Kind::RefusesAll, "is not a field of Traefik's").suggesting(nearest)
        } else if schema::is_field_anywhere(name) {
            child.problem(Kind::RefusesAll, "is a field that belongs elsewhere")
        } else {
            child.problem(Kind::Doubt, "is not a field of Traefik 3.7. Unless yours is newer, it will refuse every key")
        });
    }
}

/// What the value should be, if it is not.
fn expected(node: &Node, of_type: &str) -> Option<&'static str> {
    const BOOLEANS: [&str; 12] = ["1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"];
    let is_whole = |text: &str| text.parse::<i64>().is_ok();
    match of_type {
        "bool" if !BOOLEANS.contains(&&*node.value) => Some("true or false"),
        "int" if !is_whole(&node.value) => Some("a whole number"),
        "ints" if !node.members().all(is_whole) => Some("a list of whole numbers"),
        "duration" if !DURATION.is_match(&node.value) => Some("a duration, such as 10s"),
        _ => None,
    }
}
