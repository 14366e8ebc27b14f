//! A tree's `layers` and `profiles`, and `datacenters`.

use serde_json::{Value, json};

use super::{LIMITS, assert_refused, declare, document, gathered, keys, outcome, uploaded};
use crate::config::{Margin, Rejection, compile, redacted_json};
use crate::model::Globs;

fn tree(fields: Value, files: Value) -> Value {
    let mut body = json!({"format": "tree", "prefix": "p/", "expand": true, "files": files});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

fn service() -> Value {
    json!({
        "s/defaults.yaml": "db: {host: local, pool: 5, password: s3cret}\nhosts: [a, b]\n",
        "s/prod.json": r#"{"db": {"host": "remote", "password": "other"}, "hosts": ["c"]}"#,
        "s/eu/db.toml": "pool = 9",
        "s/eu/motd": "hello",
        "s/eu/notes.md": "",
        "s/staging.yaml": "broken: [",
        "s/empty/.gitkeep": "",
        "shared.properties": "region=none",
    })
}

#[test]
fn a_later_layer_replaces_key_by_key() {
    let layers = ["../shared.properties", "defaults.yaml", "prod.json", "eu/", "empty"];
    let body = tree(json!({"root": "s", "layers": layers, "exclude": ["eu/*.md"]}), service());
    let declared = declare(&document(&body).unwrap()).unwrap().resources.remove(0).keys;
    let found = declared.iter().map(|key| (key.path.to_string(), json!([key.content.text(), key.layer.as_deref()])));
    let expected = json!({
        "p/region": ["none", "../shared.properties"],
        "p/db/host": ["remote", "prod.json"],
        "p/db/password": ["other", "prod.json"],
        "p/db/pool": ["9", "eu/"],
        "p/hosts": [r#"["c"]"#, "prod.json"],
        "p/motd": ["hello", "eu/"],
    });
    assert_eq!(found.collect::<Value>(), expected);

    let (files, mut fields) = (service(), body.clone());
    fields.as_object_mut().unwrap().remove("files");
    let files: Vec<_> =
        files.as_object().unwrap().iter().map(|(path, text)| (&**path, text.as_str().unwrap())).collect();
    let picked = gathered(&fields, &files, json!({}), Margin::None).unwrap();
    assert!(!picked.files.contains_key("s/staging.yaml") && !picked.files.contains_key("s/eu/notes.md"));
    assert_eq!(outcome(Ok(picked)), keys(body));
}

#[test]
fn a_wrong_layer_is_an_error() {
    let with = |layers: Value| keys(tree(json!({"root": "s", "layers": layers}), service()));
    assert_refused(
        with(json!(["defaults.yaml", "prod.jsn"])),
        &[r#"the layer "prod.jsn" is not in"#, r#""prod.json"?"#],
    );
    assert_refused(with(json!(["../../x"])), &["leads out"]);
    assert_refused(with(json!(["empty"])), &["empty_tree"]);
    assert_refused(with(json!([])), &["layers must name"]);
    assert_refused(
        keys(tree(json!({"layers": ["a.json"]}), json!({"a.json": "[1]"}))),
        &["a.json:1", "must hold an object"],
    );
    let twice = json!({"d/a.json": r#"{"b": 1}"#, "d/a/b": "2"});
    assert_refused(keys(tree(json!({"layers": ["d"]}), twice)), &["ownership_conflict"]);
    let fields = json!({"format": "tree", "prefix": "", "layers": ["a", "b"]});
    assert_refused(
        outcome(gathered(&fields, &[("a", "")], json!({}), Margin::None).map_err(Rejection::Invalid)),
        &["\"b\" is not in"],
    );
}

#[test]
fn a_secret_that_does_not_count_is_still_hidden() {
    let inactive = json!({"a.yaml": "x: 1\n---\nspring.profiles: dev\npassword: s3cret\n"});
    for body in [
        tree(json!({"root": "s", "layers": ["defaults.yaml", "prod.json"]}), service()),
        tree(json!({"profiles": []}), inactive),
    ] {
        let (document, globs) = (document(body).unwrap(), Globs::new(["**/password"]).unwrap());
        let shown = redacted_json(&document, &compile(&document, LIMITS).unwrap(), &|_| false, &globs);
        assert!(!shown.contains("s3cret"), "{shown}");
    }
}

#[test]
fn profiles_choose_the_documents() {
    let counts = |selector: &str, profiles: Value| {
        let files = json!({"a.yaml": format!("port: 1\nname: x\n---\n{selector}\nport: 2\n---\nname: y\n")});
        let keys = keys(tree(json!({"profiles": profiles}), files)).unwrap();
        assert_eq!(keys["p/a/name"], "y");
        keys["p/a/port"] == "2"
    };
    for (selector, profiles, expected) in [
        ("", json!([]), true),
        ("spring: {config: {activate: {on-profile: prod}}}", json!(["prod"]), true),
        ("spring: {config: {activate: {on-profile: prod}}}", json!([]), false),
        ("spring.config.activate.on-profile: dev, prod", json!(["prod"]), true),
        ("spring: {config.activate: {onProfile: [dev, test]}}", json!(["prod"]), false),
        ("spring: {profiles: dev}", json!(["prod"]), false),
        ("spring.profiles: default", json!([]), true),
        ("spring.profiles: default", json!(["prod"]), false),
        ("spring: {profiles: {active: dev}}", json!(["prod"]), true),
        ("spring.profiles: '!dev'", json!(["prod"]), true),
        ("spring.profiles: prod & (eu | us)", json!(["prod", "us"]), true),
        ("spring.profiles: prod & !(eu | us)", json!(["prod", "us"]), false),
    ] {
        assert_eq!(counts(selector, profiles), expected, "{selector}");
    }
    let properties: &[(&str, &[u8])] = &[("a.properties", b"a=1\n#---\nspring.config.activate.on-profile=dev\na=2\n")];
    assert_eq!(outcome(uploaded("prefix=&expand&profiles", properties)), Ok(json!({"a/a": "1"})));
    assert_eq!(outcome(uploaded("prefix=&expand&profiles=dev", properties)).unwrap()["a/a"], "2");

    assert_refused(keys(tree(json!({}), json!({"a.yaml": "a: 1\n---\na: 2"}))), &["a.yaml:3", "the field profiles"]);
    let mixed = json!({"a.yaml": "\nspring.profiles: a & b | c"});
    assert_refused(keys(tree(json!({"profiles": []}), mixed)), &["a.yaml:2", "not a profile expression"]);
    assert_refused(keys(tree(json!({"profiles": [], "expand": false}), json!({"a": ""}))), &["profiles needs"]);
}

#[test]
fn datacenters_each_get_the_same_keys() {
    for mut body in [
        json!({"format": "kv", "prefixes": {"p/": {"a": "1"}}}),
        json!({"format": "consul_export", "prefix": "p/", "entries": [{"key": "p/a", "flags": 0, "value": "MQ=="}]}),
        tree(json!({}), json!({"a": "1"})),
    ] {
        body["datacenters"] = json!(["dc1", "dc2"]);
        let resources = declare(&document(&body).unwrap()).unwrap().resources;
        let found = resources
            .iter()
            .map(|found| format!("{} {} {}", found.address, found.scope.datacenter(), found.keys[0].path));
        assert!(found.eq(["dc1", "dc2"].map(|name| format!(r#"datacenters["{name}"].prefixes["p/"] {name} p/a"#))));

        for (names, words) in [(json!([]), "1 to 100"), (json!(["a", "A"]), "twice"), (json!([""]), "not the name")] {
            body["datacenters"] = names;
            assert_refused(keys(&body), &[words]);
        }
        (body["datacenters"], body["datacenter"]) = (json!(["dc1"]), json!("dc2"));
        assert_refused(keys(&body), &["only one of"]);
    }
}

#[test]
fn arrays_can_be_folders_that_a_later_layer_replaces_whole() {
    let files = json!({
        "a.yaml": "list: [x, {y: [1, 2]}, z]\nemptied: [x]\nscalar: [x]\narray: x\nhttp: {routers: {web: {tls: {}}}}\n",
        "b.yaml": "list: [one]\nemptied: []\nscalar: x\narray: [[x]]\n",
    });
    let paths = |layers: Value| {
        let body = tree(json!({"expand_arrays": true, "layers": layers}), files.clone());
        let declared = declare(&document(&body).unwrap()).unwrap().resources.remove(0).keys;
        let mut paths = Vec::from_iter(declared.iter().map(|key| &key.path["p/".len()..]));
        paths.sort_unstable();
        paths.join(" ")
    };
    assert_eq!(
        paths(json!(["a.yaml"])),
        "array emptied/0 http/routers/web/tls list/0 list/1/y/0 list/1/y/1 list/2 scalar/0"
    );
    assert_eq!(paths(json!(["a.yaml", "b.yaml"])), "array/0/0 http/routers/web/tls list/0 scalar");
    assert!(document(tree(json!({"expand_arrays": true, "profiles": []}), files)).is_err());
}
