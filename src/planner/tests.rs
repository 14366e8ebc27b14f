//! Random histories, played against a model of Consul by a checker that knows nothing of the diff.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{
    Action, Address, Code, Content, Declaration, DeclaredKey, Entry, Globs, Key, Resource, Scope, Script, Target,
    TransactionLimits, Written,
};

type Store = BTreeMap<Key, Content>;

const PREFIXES: [&str; 4] = ["a/", "a/b/", "b/", "c"];
const FOLDERS: [&str; 6] = ["a/", "a/b/", "a/theirs/", "b/", "cc/", "free/"];

#[derive(Clone, Debug)]
struct Round {
    outside_writes: Vec<(Key, Option<Content>)>,
    resources: Vec<Resource>,
    /// How many writes reach Consul before the first try fails.
    fails_after: Option<usize>,
}

fn scope() -> impl Strategy<Value = Scope> {
    prop_oneof![3 => Just("dc1"), 1 => Just("dc2")].prop_map(Scope::of_datacenter)
}

fn path() -> impl Strategy<Value = String> {
    (prop::sample::select(&FOLDERS[..]), 0..3).prop_map(|(folder, leaf)| format!("{folder}{leaf}"))
}

fn content() -> impl Strategy<Value = Content> {
    (prop::sample::select(&["", "x", "x\n", "y"][..]), 0..2u64)
        .prop_map(|(text, flags)| Content::new(text.as_bytes(), flags))
}

fn resource() -> impl Strategy<Value = Resource> {
    let keys = prop::collection::vec((path(), content(), any::<bool>()), 0..6);
    (scope(), prop::option::of(prop::sample::select(&PREFIXES[..])), keys, 0..3u32).prop_map(
        |(scope, prefix, keys, stage)| {
            let keys = keys.into_iter().filter(|(path, ..)| !path.starts_with("a/theirs/"));
            let keys =
                keys.map(|(path, content, delete)| DeclaredKey { delete, ..DeclaredKey::new(path, content) }).collect();
            Resource { prefix: prefix.map(Into::into), keys, stage, ..Resource::new(Address::new(""), scope) }
        },
    )
}

fn round() -> impl Strategy<Value = Round> {
    let write =
        (scope(), path(), prop::option::of(content())).prop_map(|(scope, path, content)| (scope.key(path), content));
    (prop::collection::vec(write, 0..5), prop::collection::vec(resource(), 0..4), prop::option::of(1..6usize)).prop_map(
        |(outside_writes, mut resources, fails_after)| {
            let mut agreed = Store::new();
            for (number, resource) in resources.iter_mut().enumerate() {
                resource.address = Address::new(format!("r{number}"));
                for key in &mut resource.keys {
                    let content = agreed.entry(resource.scope.key(key.path.clone())).or_insert(key.content.clone());
                    key.content = content.clone();
                }
            }
            Round { outside_writes, resources, fails_after }
        },
    )
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let transaction = TransactionLimits { operations: 4, ..TransactionLimits::default() };
    Rules { ignore: Globs::new(["a/theirs/**"]).unwrap(), transaction, ..Rules::default() }
});

fn read_all(store: &Store) -> Live {
    let entry = |content: &Content| Entry::new(content.clone(), 1);
    let everything = ["dc1", "dc2"].map(|name| Target::Prefix(Scope::of_datacenter(name).prefix("")));
    let mut live = Live::default();
    live.record(&everything, store.iter().map(|(key, content)| (key.clone(), entry(content))).collect());
    live
}

fn with_situation<T>(state: &State, store: &Store, adopt: bool, job: impl FnOnce(Situation<'_>) -> T) -> T {
    job(Situation { state, live: &read_all(store), rules: &RULES, limits: &Limits::DEFAULT, adopt })
}

fn set(store: &mut Store, key: &Key, content: Option<&Content>) {
    match content {
        Some(content) => store.insert(key.clone(), content.clone()),
        None => store.remove(key),
    };
}

fn write_first(count: usize, script: &Script, store: &mut Store) -> Written {
    let writes = script.writes();
    for write in writes.iter().take(count) {
        assert_eq!(store.get(&write.key), write.before.as_ref(), "the plan did not show what it overwrites");
        set(store, &write.key, write.after.as_ref());
    }
    Written::first(count.min(writes.len()))
}

fn check_order(script: &Script) {
    let writes = script.writes();
    assert!(writes.is_sorted_by_key(|write| write.action == Action::Delete), "a delete comes before a write");
    let mut start = 0;
    let Batches { ends, needs, .. } = batches(script, &RULES);
    let puts = writes.iter().filter(|write| write.action != Action::Delete).count();
    for (number, end) in ends.into_iter().enumerate() {
        let batch = &writes[start..end as usize];
        let needs = needs.get(number).map_or(start, |needs| *needs as usize);
        assert!(end as usize <= puts || needs >= puts.min(start), "a delete may overtake a write");
        assert!((1..4).contains(&batch.len()));
        assert!(batch.iter().all(|write| write.key.scope == batch[0].key.scope));
        start = end as usize;
    }
    assert_eq!(start, writes.len());
}

/// Only dependencies may part a folder that fits, so this passes over writes that are in several stages.
fn check_folders(script: &Script) {
    let ends = batches(script, &RULES).ends;
    let mut folders: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    let mut stages = [BTreeSet::new(), BTreeSet::new()];
    for (turn, write) in (0..).zip(script.writes()) {
        let deletes = usize::from(write.action == Action::Delete);
        stages[deletes].insert(script.stages.partition_point(|start| *start <= turn));
        for (slash, _) in write.key.path.match_indices('/') {
            folders.entry((deletes, &write.key.scope, &write.key.path[..slash])).or_default().push(turn);
        }
    }
    for (folder, turns) in folders {
        let batches: BTreeSet<usize> = turns.iter().map(|turn| ends.partition_point(|end| end <= turn)).collect();
        assert!(batches.len() == 1 || turns.len() > 3 || stages[folder.0].len() > 1, "{folder:?} is parted");
    }
}

fn check_result(declaration: &Declaration, old: &State, before: &Store, after: &Store) {
    let declared =
        declaration.resources.iter().flat_map(|r| r.keys.iter().map(|key| (r.key(key), key.content.clone())));
    let declared: Store = declared.collect();
    let prefixes: Vec<_> =
        declaration.resources.iter().filter_map(Resource::owned_prefix).chain(old.prefixes().cloned()).collect();
    for key in before.keys().chain(after.keys()).chain(declared.keys()) {
        let is_owned = prefixes.iter().any(|prefix| prefix.holds(key)) && !key.path.starts_with("a/theirs/");
        let expected = match declared.get(key) {
            None if is_owned || old.keys.get(key).is_some_and(|held| held.delete) => None,
            None => before.get(key),
            content => content,
        };
        assert_eq!(after.get(key), expected, "{key}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(8700), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_apply_reaches_the_declaration_touches_nothing_else_and_can_be_undone(rounds in prop::collection::vec(round(), 1..6)) {
        let (mut state, mut store) = (State::default(), Store::new());
        for Round { outside_writes, resources, fails_after } in rounds {
            for (key, content) in &outside_writes {
                set(&mut store, key, content.as_ref());
            }
            let declaration = Declaration { resources, ..Declaration::default() };
            let replan = |state: &State, store: &Store, adopt| with_situation(state, store, adopt, |at| plan(prepare(&declaration, at), at));
            let mut blueprint = replan(&state, &store, false).unwrap_or_else(|errors| {
                assert!(errors.iter().filter(|d| d.is_error()).all(|d| d.code == Code::PrefixNotEmpty), "{errors:?}");
                replan(&state, &store, true).unwrap()
            });
            if let Some(count) = fails_after {
                let written = write_first(count, &blueprint.script, &mut store);
                state = state_after_failure(&state, &blueprint.state, &blueprint.script, &written);
                let left = blueprint.script.writes().len() - written.count();
                blueprint = replan(&state, &store, false).unwrap();
                prop_assert_eq!(blueprint.script.writes().len(), left);
            }

            let before = store.clone();
            check_order(&blueprint.script);
            check_folders(&blueprint.script);
            let written = write_first(usize::MAX, &blueprint.script, &mut store);
            check_result(&declaration, &state, &before, &store);
            prop_assert!(replan(&blueprint.state, &store, false).unwrap().changes_nothing(&blueprint.state));
            prop_assert_eq!(with_situation(&blueprint.state, &store, false, drift), []);

            let reverted = Undone { spares_changes: false, script: &blueprint.script, written: &written, state_before: &state };
            let undo = with_situation(&blueprint.state, &store, false, |at| revert(reverted, at)).unwrap();
            check_folders(&undo.script);
            let mut undone = store.clone();
            write_first(usize::MAX, &undo.script, &mut undone);
            prop_assert_eq!((&undone, &*undo.state), (&before, &state));
            state = State::clone(&blueprint.state);
        }
    }

    #[test]
    fn a_plan_that_passes_over_settled_keys_is_the_one_that_examines_them_all(
        first in round(),
        second in round(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6), 0..3),
    ) {
        let mut declaration = Declaration { resources: first.resources, ..Declaration::default() };
        let mut store = Store::new();
        let applied = with_situation(&State::default(), &store, true, |at| plan(prepare(&declaration, at), at)).unwrap();
        write_first(usize::MAX, &applied.script, &mut store);
        for (key, content) in second.outside_writes.iter().skip(2) {
            set(&mut store, key, content.as_ref());
        }
        for (index, edit) in edits {
            let mut with_keys = Vec::from_iter(declaration.resources.iter_mut().filter(|it| !it.keys.is_empty()));
            if with_keys.is_empty() {
                break;
            }
            let resource = index.get_mut(&mut with_keys);
            match edit {
                0 => drop(resource.keys.remove(0)),
                1 => resource.keys[0].content.flags += 1,
                2 => resource.keys[0].sensitive ^= true,
                3 => resource.keys[0].ignore_changes ^= true,
                4 => resource.keys[0].delete ^= true,
                _ => resource.address = Address::new(format!("{}-renamed", resource.address)),
            }
        }
        let [quick, thorough] = with_situation(&applied.state, &store, false, |at| {
            let mut all = prepare(&declaration, at);
            let declared = declaration.resources.iter().flat_map(|it| it.keys.iter().map(|key| it.key(key)));
            all.unsettled.extend(declared.chain(store.keys().chain(at.state.keys.keys()).cloned()));
            [prepare(&declaration, at), all].map(|prepared| format!("{:?}", plan(prepared, at)))
        });
        prop_assert_eq!(quick, thorough);
    }
}

#[test]
fn writes_go_by_stage_and_deletes_in_reverse() {
    let scope = Scope::of_datacenter("dc1");
    let declare = |paths: [&str; 2]| {
        let resources = (0..).zip(paths).map(|(stage, path)| Resource {
            stage,
            keys: vec![DeclaredKey::new(path, "1".into())],
            ..Resource::new(Address::new(path), scope.clone())
        });
        Declaration { resources: resources.collect(), ..Declaration::default() }
    };
    let mut store = Store::new();
    let first =
        with_situation(&State::default(), &store, false, |at| plan(prepare(&declare(["old/a", "old/b"]), at), at))
            .unwrap();
    write_first(usize::MAX, &first.script, &mut store);
    let second = with_situation(&first.state, &store, false, |at| plan(prepare(&declare(["z", "y"]), at), at)).unwrap();
    let order: Vec<&str> = second.script.writes().iter().map(|write| &*write.key.path).collect();
    assert_eq!(order, ["z", "y", "old/b", "old/a"]);
}

/// The batches of a first plan, three writes at most to each. Both the stages and the batches are parted by `|`.
fn batches_of(stages: &str) -> String {
    let resources = (0..).zip(stages.split('|')).map(|(stage, paths)| Resource {
        stage,
        keys: paths.split_whitespace().map(|path| DeclaredKey::new(path, "1".into())).collect(),
        ..Resource::new(Address::new(format!("r{stage}")), Scope::of_datacenter("dc1"))
    });
    let declaration = Declaration { resources: resources.collect(), ..Declaration::default() };
    let script = with_situation(&State::default(), &Store::new(), false, |at| plan(prepare(&declaration, at), at))
        .unwrap()
        .script;
    let in_a_row = Rules { transaction: TransactionLimits { in_flight: 1, ..RULES.transaction }, ..RULES.clone() };
    let ends = batches(&script, &in_a_row).ends;
    let mut words: Vec<&str> = script.writes().iter().map(|write| &*write.key.path).collect();
    ends.iter().rev().skip(1).for_each(|end| words.insert(*end as usize, "|"));
    words.join(" ")
}

#[test]
fn batches_are_cut_between_folders() {
    for (stages, expected) in [
        ("a/1 a/2 b/1 b/2", "a/1 a/2 | b/1 b/2"),
        ("a b/1 b/x/1 b/x/2", "a | b/1 b/x/1 b/x/2"),
        // A folder that is too large keeps its own keys together, and each of its folders.
        ("d/pass d/pool/1 d/pool/2 d/pool/3 d/user", "d/pass d/user | d/pool/1 d/pool/2 d/pool/3"),
        ("a/1 a/2 a/3 a/4", "a/1 a/2 a/3 | a/4"),
        // A folder in two stages is whole at their border. If only one can be, it is the larger.
        ("a/user x y z | a/pass 1 2", "x y z | a/user a/pass 1 | 2"),
        ("a/1 a/2 b/1 | a/3 b/2", "b/1 | a/1 a/2 a/3 | b/2"),
        ("a/1 x y | z | a/2", "x y | a/1 z a/2"),
        ("a/1 | x y | a/2", "a/1 x y | a/2"),
    ] {
        assert_eq!(batches_of(stages), expected, "{stages}");
    }
}

#[test]
fn traefik_gets_what_a_router_names_first_and_each_object_whole() {
    let expand = |paths: &str| paths.replace("R/", "t/http/routers/").replace("S/", "t/http/services/");
    for (stages, expected) in [
        ("R/a/rule R/a/service S/z/1 S/z/2", "S/z/1 S/z/2 | R/a/service R/a/rule"),
        // What depends on Traefik's keys still comes after them.
        ("first | R/a/rule | S/z/1 S/z/2 | a-last", "first | S/z/1 S/z/2 R/a/rule | a-last"),
        // A router that has to be parted is not served until it is whole.
        ("R/a/rule R/a/service R/a/tls R/a/middlewares/0", "R/a/middlewares/0 R/a/service R/a/tls | R/a/rule"),
    ] {
        assert_eq!(batches_of(&expand(stages)), expand(expected), "{stages}");
    }
}
