//! The syntax of a router's rule, such as ``Host(`a`) && !PathPrefix(`/b`)``.

use std::sync::LazyLock;

use regex::Regex;

use super::tree::{Kind, Node, Problem};
use super::values::{is_address, is_regex};
use crate::model::nearest_name;

/// Each with the least and the most arguments that it takes.
const HTTP_MATCHERS: &[(&str, usize, usize)] = &[
    ("ClientIP", 1, 1),
    ("Header", 2, 2),
    ("HeaderRegexp", 2, 2),
    ("Host", 1, 1),
    ("HostRegexp", 1, 1),
    ("Method", 1, 1),
    ("Path", 1, 1),
    ("PathPrefix", 1, 1),
    ("PathRegexp", 1, 1),
    ("Query", 1, 2),
    ("QueryRegexp", 1, 2),
];
const TCP_MATCHERS: &[(&str, usize, usize)] =
    &[("ALPN", 1, 1), ("ClientIP", 1, 1), ("HostSNI", 1, 1), ("HostSNIRegexp", 1, 1)];

static TEXT: LazyLock<Regex> = LazyLock::new(|| compiled(r#"`[^`]*`|"(?:[^"\\]|\\.)*""#));
static CALL: LazyLock<Regex> =
    LazyLock::new(|| compiled(r#"(\w+)\s*\(((?:\s*(?:`[^`]*`|"(?:[^"\\]|\\.)*")\s*,?)+)\s*\)"#));

pub fn problem(rule: &Node, is_tcp: bool, has_tls: bool) -> Option<Problem> {
    let broken = |what: &str| rule.problem(Kind::BreaksRoute, what);
    let doubtful = |what: &str| Problem { fingerprint: Some(rule.fingerprint()), ..rule.problem(Kind::Doubt, what) };
    if !is_well_formed(&CALL.replace_all(&rule.value, "\0")) {
        return Some(broken("is not a rule that Traefik can parse"));
    }
    let (own, others) = if is_tcp { (TCP_MATCHERS, HTTP_MATCHERS) } else { (HTTP_MATCHERS, TCP_MATCHERS) };
    let problems = CALL.captures_iter(&rule.value).filter_map(|call| {
        let arguments: Vec<&str> = TEXT.find_iter(&call[2]).map(|text| &text.as_str()[1..text.len() - 1]).collect();
        let Some((name, least, most)) = own.iter().find(|(name, ..)| is_spelling_of(&call[1], name)) else {
            let nearest = nearest_name(&call[1], own.iter().map(|(name, ..)| *name));
            let what = "has a matcher that Traefik 3.7 lacks for this kind of router";
            let is_mistake = nearest.is_some() || others.iter().any(|(name, ..)| is_spelling_of(&call[1], name));
            return Some(if is_mistake { broken(what).suggesting(nearest) } else { doubtful(what) });
        };
        if !(*least..=*most).contains(&arguments.len()) || arguments.contains(&"") {
            Some(doubtful(&format!("gives {name} arguments that only the syntax of Traefik 2 allows")))
        } else if matches!(*name, "Path" | "PathPrefix") && !arguments[0].starts_with('/') {
            Some(broken("has a path that does not start with a slash"))
        } else if name.starts_with("Host") && !arguments[0].is_ascii() {
            Some(broken("has a host that is not ASCII"))
        } else if *name == "ClientIP" && !is_address(arguments[0]) {
            Some(broken("gives ClientIP neither an IP address nor a range"))
        } else if *name == "HostSNI" && arguments[0] != "*" && !has_tls {
            Some(broken("names a host, and its router has no tls"))
        } else if name.ends_with("Regexp") && arguments.last().is_some_and(|last| !is_regex(last)) {
            Some(doubtful("has a regular expression that may not compile"))
        } else if call[2].contains('"') && call[2].contains('\\') {
            Some(doubtful("has an escape that Traefik may not take"))
        } else {
            None
        }
    });
    problems.min_by_key(|problem| problem.kind)
}

/// Traefik takes `PathPrefix`, `pathprefix`, `PATHPREFIX` and `Pathprefix`, and no other mix of cases.
fn is_spelling_of(given: &str, name: &str) -> bool {
    let lower = name.to_lowercase();
    given == name || given == lower || given == name.to_uppercase() || given == format!("{}{}", &name[..1], &lower[1..])
}

/// Each call of a matcher has been replaced by a zero byte.
fn is_well_formed(outline: &str) -> bool {
    let mut open = 0;
    let mut wants_operand = true;
    for symbol in outline.replace("&&", "\x01").replace("||", "\x01").chars().filter(|next| !next.is_whitespace()) {
        match (symbol, wants_operand) {
            ('!', true) => {}
            ('(', true) => open += 1,
            (')', false) if open > 0 => open -= 1,
            ('\0', true) | ('\x01', false) => wants_operand = !wants_operand,
            _ => return false,
        }
    }
    open == 0 && !wants_operand
}

fn compiled(expression: &str) -> Regex {
    Regex::new(expression).expect("the expression is valid")
}
