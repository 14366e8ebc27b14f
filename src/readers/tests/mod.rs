//! Each case is a reader, the keys before, and the keys after.

mod jobs;
mod real_nomad;
mod real_traefik;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::template::ChangeMode;
use super::*;
use crate::model::{Content, Entry, Globs, Key, Live, Scope, Target};

type Values = BTreeMap<String, String>;

fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|(path, value)| (path.to_string(), value.to_string())).collect()
}

fn spec(text: &str) -> TemplateSpec {
    TemplateSpec {
        destination: "local/app".to_owned(),
        text: Some(text.to_owned()),
        environment: values(&[("STAGE", "prod")]),
        change_mode: ChangeMode::Restart,
        splay_seconds: 5,
        ..TemplateSpec::default()
    }
}

fn task(spec: TemplateSpec) -> Program {
    Program::Templates(vec![Task { instances: Some(12), templates: vec![Arc::new(spec.into())], place: None }])
}

fn traefik_at(root: &str) -> Program {
    Program::Traefik { root: root.to_owned(), instances: None }
}

/// A key is sensitive if its path has `secret` in it.
fn impact(program: Program, before: &Values, after: &Values) -> Option<Impact> {
    let home = Scope::of_datacenter("dc1");
    let content = |values: &Values, path: &str| values.get(path).map(|value| Content::from(&**value));
    let mut changes = Changes::default();
    for path in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        if before.get(path) != after.get(path) {
            changes.insert(home.key(&**path), content(before, path), content(after, path));
        }
    }
    let mut live = Live::default();
    let entries = before.iter().map(|(path, value)| (home.key(&**path), Entry::new(Content::from(&**value), 1)));
    live.record(&[Target::Prefix(home.prefix(""))], entries.collect());
    let privacy = Privacy { is_private: &|key: &Key| key.path.contains("secret"), is_withheld: &|_| false };
    let reader = Reader { name: "reader".to_owned(), program };
    let impact = super::impact(&reader, &home, &Keys::new(&live, &changes, privacy));
    let may_read = reader.may_read_under(changes.common_start()) && reader.may_read(&changes);
    assert!(impact.is_none() || may_read, "the quick tests have missed {impact:?}");
    impact
}

#[test]
fn a_declared_reader_blocks_only_on_what_it_needs() {
    let effect = |after: &[(&str, &str)]| {
        let program = Program::Declared { needs: vec!["a".to_owned()], reads: Globs::new(["b/**"]).unwrap() };
        impact(program, &values(&[("a", "1"), ("b/c", "1")]), &values(after)).map(|impact| impact.effect)
    };
    assert_eq!(effect(&[("b/c", "1")]), Some(Effect::Blocks));
    assert_eq!(effect(&[("a", "1")]), Some(Effect::Unknown));
    assert_eq!(effect(&[("a", "1"), ("b/c", "1"), ("z", "1")]), None);
}

#[test]
fn a_misspelt_field_of_traefik_fails_and_a_strange_one_is_unknown() {
    let before = values(&[("t/http/routers/a/rule", "Path(`/`)"), ("t/http/routers/a/service", "noop@internal")]);
    let adding = |field: &str| {
        let mut after = before.clone();
        after.insert(format!("t/http/routers/a/{field}"), "1".to_owned());
        impact(traefik_at("t"), &before, &after).unwrap()
    };
    let misspelt = adding("middleware/0");
    assert!(misspelt.breaks() && misspelt.reason.contains(r#"did you mean "middlewares"?"#), "{misspelt:?}");
    assert_eq!(adding("quantumTunnel").effect, Effect::Unknown);
    assert_eq!(adding("PRIORITY").effect, Effect::Rewrites);
    let renamed = before.iter().map(|(path, value)| (path.replace("/a/", "/a@v2/"), value.clone())).collect();
    assert_eq!(impact(traefik_at("t"), &before, &renamed).unwrap().effect, Effect::Unknown);
}

#[test]
fn a_task_that_could_not_start_is_still_broken_by_what_kills_its_instances() {
    let breaks = |instances: u32, texts: &[&str], after: &[(&str, &str)]| {
        let templates = texts.iter().map(|text| Arc::new(spec(text).into())).collect();
        let program = Program::Templates(vec![Task { instances: Some(instances), templates, place: None }]);
        impact(program, &values(&[("n", "1")]), &values(after)).unwrap().breaks()
    };
    let [waiting, parsing] = [r#"{{ key "gone" }}"#, r#"{{ key "n" | parseInt }}"#];
    assert!(breaks(2, &[waiting, parsing], &[("n", "ten")]));
    assert!(breaks(2, &[&[waiting, parsing].concat()], &[("n", "ten")]));
    assert!(!breaks(0, &[waiting, parsing], &[("n", "ten")]));
    assert!(!breaks(2, &[waiting, parsing], &[]));
}

#[test]
fn a_folder_that_could_not_be_read_is_never_taken_for_an_unchanged_one() {
    let home = Scope::of_datacenter("dc1");
    let mut changes = Changes::default();
    changes.insert(home.key("t/http/routers/a/rule"), None, Some("x".into()));
    let unread = Live::default();
    let keys = Keys::new(&unread, &changes, Privacy { is_private: &|_| false, is_withheld: &|_| false });
    for program in [traefik_at("t"), task(spec(r#"{{ range tree "t" }}{{ .Value }}{{ end }}"#))] {
        let found = super::impact(&Reader { name: "reader".to_owned(), program }, &home, &keys);
        assert_eq!(found.map(|impact| impact.effect), Some(Effect::Unknown));
    }
}
