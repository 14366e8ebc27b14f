//! Checks that each router can be served: that it has a rule, and that all it names exists.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::is_cyclic_directed;
use petgraph::graph::DiGraph;

use super::tree::{Kind, Node, Problem, fingerprint};
use super::{rule, values};
use crate::model::nearest_name;

/// The fields that name another object: their path within the object, where `*` is any member, and the kind named.
const REFERENCES: [(&str, &str); 12] = [
    ("service", "services"),
    ("middlewares", "middlewares"),
    ("parentrefs", "routers"),
    ("chain/middlewares", "middlewares"),
    ("errors/service", "services"),
    ("weighted/services/*/name", "services"),
    ("highestrandomweight/services/*/name", "services"),
    ("mirroring/service", "services"),
    ("mirroring/mirrors/*/name", "services"),
    ("failover/service", "services"),
    ("failover/fallback", "services"),
    ("loadbalancer/serverstransport", "serverstransports"),
];

const INTERNAL_SERVICES: [&str; 6] =
    ["api@internal", "dashboard@internal", "noop@internal", "ping@internal", "prometheus@internal", "rest@internal"];

/// The kind of object that a key names, given its path within its own object.
pub fn kind_named_by(field: &str) -> Option<&'static str> {
    let is_number = |segment: &str| segment.bytes().all(|byte| byte.is_ascii_digit());
    let segments: Vec<&str> = field.split('/').map(|segment| if is_number(segment) { "*" } else { segment }).collect();
    let field = segments.join("/").to_lowercase();
    REFERENCES.iter().find(|(path, _)| *path == field.trim_end_matches("/*")).map(|(_, kind)| *kind)
}

pub fn problems(root: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (protocol_name, protocol) in &root.children {
        let parents: BTreeSet<&str> =
            protocol.select("routers/*/parentrefs").into_iter().flat_map(Node::members).map(own_name).collect();
        for router in protocol.select("routers/*") {
            if router.get("service").is_none() && !parents.contains(&*router.name) {
                problems.push(router.problem(Kind::BreaksRoute, "has no service"));
            }
            match router.get("rule") {
                Some(rule) if !rule.is_withheld => {
                    problems.extend(rule::problem(rule, protocol_name == "tcp", router.get("tls").is_some()));
                }
                None if protocol_name != "udp" => problems.push(router.problem(Kind::BreaksRoute, "has no rule")),
                _ => {}
            }
            problems.extend(tls_options(root, router));
            follow(protocol, router, &mut problems);
        }
    }
    problems
}

/// Each entry point that a router names, with one router that does. Only Traefik's own settings say which there are.
pub fn entry_points(root: &Node) -> BTreeMap<&str, &Node> {
    let fields = root.select("*/routers/*/entrypoints").into_iter().filter(|field| !field.is_withheld);
    fields.flat_map(|field| field.members().map(move |name| (name, field))).collect()
}

fn tls_options(root: &Node, router: &Node) -> Option<Problem> {
    let field = router.get("tls")?.get("options").filter(|field| !field.is_withheld)?;
    let name = own_name(&field.value);
    if ["", "default"].contains(&name) || root.select("tls/options/*").iter().any(|options| options.name == name) {
        None
    } else if name.contains('@') {
        Some(Problem {
            fingerprint: Some(field.fingerprint()),
            ..field.problem(Kind::Doubt, "is of a provider that kvplan cannot see")
        })
    } else {
        Some(field.problem(Kind::BreaksRoute, "names options that do not exist"))
    }
}

/// Checks all that the router names, and all that those name. Each problem is the router's, since what no router
/// reaches does no harm.
fn follow(protocol: &Node, router: &Node, problems: &mut Vec<Problem>) {
    let mut graph = DiGraph::<(), ()>::new();
    let mut seen = BTreeMap::from([(&router.path, graph.add_node(()))]);
    let mut pending = vec![router];
    while let Some(object) = pending.pop() {
        let through = if object.path == router.path { String::new() } else { format!("uses {}, which ", object.path) };
        let problem = |kind, what: &str| router.problem(kind, format!("{through}{what}"));
        let types = object.children.keys().filter(|name| *name != "middlewares").count();
        if types != 1 && !is_of_kind(object, "routers") && !is_of_kind(object, "serverstransports") {
            problems.push(problem(Kind::BreaksRoute, "must be of exactly one type"));
        }
        if object.name.contains('@') {
            problems
                .push(problem(Kind::Doubt, "has an @ in its name, which Traefik takes for the start of a provider's"));
        }
        for fault in values::faults(object) {
            problems.push(Problem { fingerprint: fault.fingerprint, ..problem(fault.kind, &fault.what) });
        }
        for (field, kind, name) in references(object) {
            let objects = protocol.get(kind);
            if let Some(found) =
                objects.and_then(|all| all.get(&name.to_lowercase())).filter(|found| found.name == name)
            {
                if !seen.contains_key(&found.path) {
                    seen.insert(&found.path, graph.add_node(()));
                    pending.push(found);
                }
                graph.add_edge(seen[&object.path], seen[&found.path], ());
                continue;
            }
            let noun = kind.trim_end_matches('s').replace("serverstransport", "transport");
            let named =
                if field.is_private { format!("a {noun} in {}", field.path) } else { format!("the {noun} {name:?}") };
            let unfound = if !name.contains('@') {
                let known = objects.into_iter().flat_map(|all| all.children.values()).map(|object| &*object.name);
                let nearest = if field.is_private { None } else { nearest_name(name, known) };
                problem(Kind::BreaksRoute, &format!("names {named}, which does not exist")).suggesting(nearest)
            } else if INTERNAL_SERVICES.contains(&name) {
                continue;
            } else {
                problem(Kind::Doubt, &format!("names {named}, of a provider that kvplan cannot see"))
            };
            problems.push(Problem { quotes_value: !field.is_private, fingerprint: Some(fingerprint(name)), ..unfound });
        }
    }
    if is_cyclic_directed(&graph) {
        problems.push(router.problem(Kind::BreaksRoute, "uses something that names itself"));
    }
}

/// Each name that the object gives, with its field and the kind that it names.
fn references(object: &Node) -> Vec<(&Node, &'static str, &str)> {
    let mut found = Vec::new();
    for (path, kind) in REFERENCES {
        for field in object.select(path).into_iter().filter(|field| !field.is_withheld) {
            let names: Vec<&str> = if path.ends_with('s') { field.members().collect() } else { vec![&field.value] };
            found.extend(names.into_iter().map(|name| (field, kind, own_name(name))));
        }
    }
    found
}

fn is_of_kind(object: &Node, kind: &str) -> bool {
    object.path.split('/').nth(1).is_some_and(|own| own.eq_ignore_ascii_case(kind))
}

pub fn own_name(name: &str) -> &str {
    name.strip_suffix("@consul").unwrap_or(name)
}
