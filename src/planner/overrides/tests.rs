use std::collections::BTreeMap;

use uuid::Uuid;

use super::*;
use crate::model::{
    Code, Declaration, DeclaredKey, Entry, Key, Limits, Live, Resource, Rules, Scope, State, Target, Written,
};
use crate::planner::{self, Blueprint, Situation};

/// A workspace that owns `app/`, and a Consul that does as it is told.
#[derive(Default)]
struct World {
    state: State,
    consul: BTreeMap<Key, Content>,
}

fn key(path: &str) -> Key {
    Scope::of_datacenter("dc1").key(path)
}

fn set(value: &str) -> Order {
    Order::Set(value.as_bytes().into())
}

fn codes(blueprint: &Blueprint) -> Vec<Code> {
    blueprint.warnings.iter().map(|warning| warning.code).collect()
}

impl World {
    fn with<T>(&self, job: impl FnOnce(Situation<'_>) -> T) -> T {
        let entry = |content: &Content| Entry::new(content.clone(), 1);
        let (mut live, all) = (Live::default(), Target::Prefix(key("").scope.prefix("")));
        live.record(&[all], self.consul.iter().map(|(key, content)| (key.clone(), entry(content))).collect());
        job(Situation {
            state: &self.state,
            live: &live,
            rules: &Rules::default(),
            limits: &Limits::DEFAULT,
            adopt: false,
        })
    }

    fn apply(&mut self, blueprint: Blueprint) -> Blueprint {
        for write in blueprint.script.writes() {
            self.consul.remove(&write.key);
            self.consul.extend(write.after.clone().map(|content| (write.key.clone(), content)));
        }
        self.state = State::clone(&blueprint.state);
        blueprint
    }

    fn declare(&mut self, keys: &[(&str, &str)]) -> Blueprint {
        let keys = keys.iter().map(|(path, value)| DeclaredKey::new(*path, (*value).into())).collect();
        let resource =
            Resource { prefix: Some("app/".into()), keys, ..Resource::new(Address::new("app"), key("").scope) };
        let declaration = Declaration { resources: vec![resource], ..Declaration::default() };
        self.apply(self.with(|at| planner::plan(planner::prepare(&declaration, at), at)).unwrap())
    }

    fn order<const N: usize>(&mut self, orders: [(&str, Order); N]) -> Blueprint {
        let instructions =
            orders.map(|(path, order)| Instruction { key: key(path), order, sensitive: false, renews: false });
        self.apply(self.with(|at| carry_out(&instructions, Uuid::nil(), at)).unwrap())
    }

    fn by_hand(&mut self, path: &str, value: &str) {
        self.consul.insert(key(path), value.into());
    }

    fn keys(&self) -> Vec<(&str, &str)> {
        self.consul.iter().map(|(key, content)| (&*key.path, content.text().unwrap())).collect()
    }
}

#[test]
fn an_override_outlasts_every_configuration_until_one_agrees() {
    let mut world = World::default();
    world.declare(&[("app/a", "1"), ("app/b", "1"), ("loose", "1")]);
    world.order([("app/a", set("held")), ("app/new", set("held")), ("loose", Order::Remove)]);

    let before = world.state.clone();
    let same = world.declare(&[("app/a", "1"), ("app/b", "1"), ("loose", "1")]);
    assert!(same.changes_nothing(&before), "not even the resource's version");
    assert_eq!(codes(&same), [Code::Overridden; 3]);

    world.by_hand("loose", "back");
    assert_eq!(world.with(planner::drift).len(), 1);
    world.declare(&[("app/a", "2"), ("app/b", "2"), ("loose", "2")]);
    assert_eq!(world.keys(), [("app/a", "held"), ("app/b", "2"), ("app/new", "held")]);

    let agreeing = world.declare(&[("app/a", "held"), ("app/new", "held")]);
    assert_eq!((codes(&agreeing), world.state.overrides.len()), (vec![Code::OverrideEnds; 3], 0));
}

#[test]
fn a_release_gives_a_key_back_to_the_configuration_that_was_applied_last() {
    let mut world = World::default();
    world.by_hand("theirs", "old");
    world.declare(&[("app/a", "1")]);
    world.order([("app/a", set("held")), ("app/new", set("held")), ("ours", set("held")), ("theirs", set("held"))]);
    world.declare(&[("app/a", "2")]);
    world.order(["app/a", "app/new", "ours", "theirs"].map(|path| (path, Order::Release)));
    assert_eq!(world.keys(), [("app/a", "2"), ("theirs", "held")]);
    let before = world.state.clone();
    assert!(world.declare(&[("app/a", "2")]).changes_nothing(&before));
}

#[test]
fn a_keep_writes_nothing_and_a_repair_holds_nothing() {
    let mut world = World::default();
    world.declare(&[("app/a", "1"), ("app/b", "1"), ("app/c", "1")]);
    ["app/a", "app/b", "app/c", "elsewhere"].into_iter().for_each(|path| world.by_hand(path, "hotfix"));
    let plan = world.order([("app/a", Order::Keep), ("app/b", Order::Repair), ("elsewhere", Order::Repair)]);
    assert_eq!(world.keys(), [("app/a", "hotfix"), ("app/b", "1"), ("app/c", "hotfix"), ("elsewhere", "hotfix")]);
    assert_eq!(Vec::from_iter(world.state.overrides.keys()), [&key("app/a")]);
    assert_eq!(plan.script.reads[0].target, Target::Key(key("app/a")));
}

#[test]
fn an_undo_leaves_alone_what_has_changed_since() {
    let mut world = World::default();
    world.declare(&[("app/a", "new"), ("app/b", "newer")]);
    let undo = || Order::Undo { found: Some("old".into()), left: Some("new".into()) };
    assert_eq!(codes(&world.order([("app/a", undo()), ("app/b", undo())])), [Code::ChangedSince]);
    assert_eq!(world.keys(), [("app/a", "old"), ("app/b", "newer")]);
}

#[test]
fn an_apply_that_stops_midway_holds_only_what_it_wrote() {
    let mut world = World::default();
    let before = world.declare(&[("app/a", "1"), ("app/b", "1")]).state;
    let plan = world.order([("app/a", set("held")), ("app/b", set("held"))]);
    let left = planner::state_after_failure(&before, &plan.state, &plan.script, &Written::first(1));
    assert_eq!((Vec::from_iter(left.overrides.keys()), &left.as_declared().keys), (vec![&key("app/a")], &before.keys));
}
