//! An order of writes in which Traefik may see any state between two transactions.
//!
//! It goes by the shape of the paths, such as `ROOT/http/routers/NAME/…`, so it holds with no reader registered.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::routes::{kind_named_by, own_name};
use crate::model::{Action, Change, Content, Key, Scope};

const PROTOCOLS: [&str; 3] = ["http", "tcp", "udp"];
const KINDS: [&str; 4] = ["routers", "services", "middlewares", "serverstransports"];

/// A router, a service, a middleware or a transport.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Object<'a> {
    scope: &'a Scope,
    root: &'a str,
    protocol: &'static str,
    kind: &'static str,
    name: String,
}

/// The order in which objects are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// What only gains keys, and is no router, so that routers can name it.
    Additions,
    /// Before a chain loses a middleware that has moved to the router.
    RoutersThatGain,
    Updates,
    /// Before a router gives up the rule that a new one takes over.
    NewRouters,
    UpdatedRouters,
    RoutersThatLose,
    /// What only loses keys, once no router names it.
    Removals,
}

/// An object that changes.
struct Edited {
    phase: Phase,
    /// As indexes into the plan's writes, in the order to send them.
    writes: Vec<usize>,
}

/// Objects that hand something to each other, such as a rule or a password check, in the order to send them.
type Step = Vec<Edited>;

/// Whether the key is part of an object, and so goes by the order here and not by its folder.
pub fn is_ordered(key: &Key) -> bool {
    Object::of(key).is_some()
}

/// Those of `writes` that belong to an object, as indexes in the order to send them.
pub fn safe_order(writes: &[&Change]) -> Vec<usize> {
    steps(writes).into_values().flatten().flatten().flat_map(|edited| edited.writes).collect()
}

/// The sets of `writes` that go in one transaction if they fit, as ascending indexes. The most important come first:
/// each object, each step, all that changes a route in use, and all of one Traefik.
pub fn units(writes: &[&Change]) -> Vec<Vec<usize>> {
    let by_root = steps(writes);
    let all_steps = || by_root.values().flatten();
    let changes_routes = |edited: &&Edited| (Phase::RoutersThatGain..=Phase::RoutersThatLose).contains(&edited.phase);
    let mut units: Vec<Vec<&Edited>> = all_steps().flatten().map(|edited| vec![edited]).collect();
    units.extend(all_steps().map(Vec::from_iter));
    units.extend(by_root.values().map(|steps| steps.iter().flatten().filter(changes_routes).collect()));
    units.extend(by_root.values().map(|steps| steps.iter().flatten().collect()));
    let indexes = |unit: Vec<&Edited>| {
        let indexes: BTreeSet<usize> = unit.iter().flat_map(|edited| &edited.writes).copied().collect();
        Vec::from_iter(indexes)
    };
    units.into_iter().filter(|unit| !unit.is_empty()).map(indexes).collect()
}

/// The folder of each object whose writes do not fit one transaction.
pub fn oversized<'a>(writes: &[&'a Change], fits: impl Fn(&[usize]) -> bool) -> Vec<&'a str> {
    let folder = |own: &Vec<usize>| {
        let key = &writes[own[0]].key;
        Object::of(key).map(|(_, field)| &key.path[..key.path.len() - field.len()])
    };
    objects(writes).values().filter(|own| !fits(own)).filter_map(folder).collect()
}

impl<'a> Object<'a> {
    /// The object that the key belongs to, and its path within that.
    fn of(key: &'a Key) -> Option<(Self, &'a str)> {
        key.path.match_indices('/').find_map(|(end_of_root, _)| {
            let among = |names: &[&'static str], given: &str| {
                names.iter().copied().find(|name| name.eq_ignore_ascii_case(given))
            };
            let mut segments = key.path[end_of_root + 1..].splitn(4, '/');
            let protocol = among(&PROTOCOLS, segments.next()?)?;
            let kind = among(&KINDS, segments.next()?)?;
            let name = segments.next()?.to_lowercase();
            Some((Self { scope: &key.scope, root: &key.path[..end_of_root], protocol, kind, name }, segments.next()?))
        })
    }
}

fn objects<'a>(writes: &[&'a Change]) -> BTreeMap<Object<'a>, Vec<usize>> {
    let mut objects: BTreeMap<Object<'_>, Vec<usize>> = BTreeMap::new();
    for (index, write) in writes.iter().enumerate() {
        if let Some((object, _)) = Object::of(&write.key) {
            objects.entry(object).or_default().push(index);
        }
    }
    objects
}

/// For each Traefik, by its scope and root.
fn steps<'a>(writes: &[&'a Change]) -> BTreeMap<(&'a Scope, &'a str), Vec<Step>> {
    let (objects, own_writes): (Vec<Object<'_>>, Vec<Vec<usize>>) = objects(writes).into_iter().unzip();
    let changes_of = |object: usize| own_writes[object].iter().map(|index| writes[*index]);
    let phases: Vec<Phase> = (0..objects.len()).map(|object| phase(&objects[object], changes_of(object))).collect();
    let named = |object: usize, side: fn(&Change) -> &Option<Content>| {
        let named = changes_of(object).flat_map(|write| named_by(&write.key, side(write)));
        Vec::from_iter(named.filter_map(|named| objects.binary_search(&named).ok()))
    };
    let named_before: Vec<_> = (0..objects.len()).map(|object| named(object, |write| &write.before)).collect();
    let named_after: Vec<_> = (0..objects.len()).map(|object| named(object, |write| &write.after)).collect();

    let is_removal = |object: usize| phases[object] >= Phase::RoutersThatLose;
    let mut order = named_first(&named_after);
    order.retain(|object| !is_removal(*object));
    order.extend(named_first(&named_before).into_iter().rev().filter(|object| is_removal(*object)));
    order.sort_by_key(|object| phases[*object]);

    let is_update = |object: usize| (Phase::Updates..=Phase::UpdatedRouters).contains(&phases[object]);
    let mut related = UnionFind::new(objects.len());
    let mut first_with_rule = BTreeMap::new();
    for object in (0..objects.len()).filter(|object| is_update(*object)) {
        let rules = changes_of(object).filter(|write| is_rule(write)).flat_map(|write| [&write.before, &write.after]);
        let sharing_a_rule = rules.flatten().map(|rule| {
            *first_with_rule.entry((objects[object].scope, objects[object].root, &rule.bytes)).or_insert(object)
        });
        for other in named_before[object].iter().chain(&named_after[object]).copied().chain(sharing_a_rule) {
            if is_update(other) {
                related.union(object, other);
            }
        }
    }

    let mut by_root: BTreeMap<_, Vec<Step>> = BTreeMap::new();
    let mut positions = BTreeMap::new();
    for object in order {
        let steps = by_root.entry((objects[object].scope, objects[object].root)).or_default();
        let position = *positions.entry(related.find_mut(object)).or_insert(steps.len());
        if position == steps.len() {
            steps.push(Step::new());
        }
        let mut own = own_writes[object].clone();
        own.sort_by_key(|index| (place_in_object(writes[*index]), &writes[*index].key));
        steps[position].push(Edited { phase: phases[object], writes: own });
    }
    by_root
}

/// A depth-first walk, which puts each object after those that it names.
fn named_first(named: &[Vec<usize>]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut seen = BTreeSet::new();
    let mut pending: Vec<(usize, bool)> = (0..named.len()).rev().map(|object| (object, false)).collect();
    while let Some((object, is_explored)) = pending.pop() {
        if is_explored {
            order.push(object);
        } else if seen.insert(object) {
            pending.push((object, true));
            pending.extend(named[object].iter().map(|other| (*other, false)));
        }
    }
    order
}

/// If a router has to be parted, it has no rule, and so is not served, until the rest of it is there.
fn place_in_object(write: &Change) -> u8 {
    match (is_rule(write), write.action) {
        (true, Action::Delete) => 0,
        (false, Action::Delete) => 3,
        (true, _) => 2,
        (false, _) => 1,
    }
}

fn is_rule(write: &Change) -> bool {
    Object::of(&write.key).is_some_and(|(_, field)| field.eq_ignore_ascii_case("rule"))
}

fn phase<'a>(object: &Object<'_>, mut writes: impl Iterator<Item = &'a Change> + Clone) -> Phase {
    let only = |action: Action| writes.clone().all(|write| write.action == action);
    match (object.kind == "routers", only(Action::Create), only(Action::Delete)) {
        (true, true, _) if writes.any(is_rule) => Phase::NewRouters,
        (true, true, _) => Phase::RoutersThatGain,
        (true, _, true) => Phase::RoutersThatLose,
        (true, ..) => Phase::UpdatedRouters,
        (false, true, _) => Phase::Additions,
        (false, _, true) => Phase::Removals,
        (false, ..) => Phase::Updates,
    }
}

/// The objects that the key names while it holds `content`.
fn named_by<'a>(key: &'a Key, content: &Option<Content>) -> Vec<Object<'a>> {
    let Some((object, field)) = Object::of(key) else { return Vec::new() };
    let Some(kind) = kind_named_by(field) else { return Vec::new() };
    let names = content.as_ref().and_then(Content::text).unwrap_or_default().split(',');
    names.map(|name| Object { kind, name: own_name(name.trim()).to_lowercase(), ..object.clone() }).collect()
}
