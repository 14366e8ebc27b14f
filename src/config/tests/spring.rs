//! Spring Boot's rules, in a tree with `profiles`. Each answer follows from its source: `OriginTrackedPropertiesLoader`,
//! `Profiles`, `ConfigDataEnvironment`, `ConfigurationPropertyName` and `IndexedElementsBinder`.

use serde_json::{Value, json};

use super::{LIMITS, assert_refused, compile_in_time, document, keys};

/// In `files`, `ON` stands for the setting that names a document's profiles. The keys that steer Spring are left out.
fn read(fields: Value, files: &[(&str, &str)]) -> Result<Value, String> {
    let files: Value = files.iter().map(|(name, text)| (*name, text.replace("ON", ON))).collect();
    let mut body = json!({"format": "tree", "prefix": "", "expand": true, "profiles": ["prod"], "files": files});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut found = keys(body)?;
    found.as_object_mut().unwrap().retain(|path, _| !path.contains("spring"));
    Ok(found)
}

const ON: &str = "spring.config.activate.on-profile";

fn yaml(text: &str) -> Result<Value, String> {
    read(json!({"layers": ["a.yaml"]}), &[("a.yaml", text)])
}

fn properties(text: &str) -> Result<Value, String> {
    read(json!({"layers": ["a.properties"]}), &[("a.properties", text)])
}

#[test]
fn a_separator_beside_a_comment_is_a_comment() {
    for (between, starts_a_document) in [
        ("#---", true),
        ("!--- \t", true),
        ("# Above\n\n#---", true),
        ("! Above\n#---", true),
        ("#---\n#---", true),
        ("#---\n# Database\n#---", false),
        ("# Above\n#---", false),
        ("#---\n# Below", false),
        ("#---\n\n! Below", false),
        (" #---", false),
        ("#----", false),
    ] {
        let expected = if starts_a_document { json!({"db": "dev-db"}) } else { json!({}) };
        assert_eq!(properties(&format!("ON=dev\n{between}\ndb=dev-db\n")), Ok(expected), "{between}");
    }
}

#[test]
fn one_property_is_one_key_however_it_is_spelled() {
    for (base, prod, expected) in [
        ("mq: {host: localhost, port: 1}", "mq.host: mq.prod", json!({"mq/host": "mq.prod", "mq/port": "1"})),
        ("a.b: {c: 1}", "a: {b.c: 2}", json!({"a.b/c": "2"})),
        ("pool: {maxSize: 1}", "POOL.max-size: 2", json!({"POOL.max-size": "2"})),
        ("m.key: 1", "m[key]: 2", json!({"m[key]": "2"})),
        ("m[Key]: 1", "m[key]: 2", json!({"m[Key]": "1", "m[key]": "2"})),
        ("m[a.b]: 1", "m.a.b: 2", json!({"m[a.b]": "1", "m.a.b": "2"})),
        ("m: {北: 1}", "m: {南: 2}", json!({"m/北": "1", "m/南": "2"})),
        ("a: {b: 1}\na.b: 2", "c: 3", json!({"a/b": "2", "c": "3"})),
        ("m: {a-b: 1, ab: 2}", "c: 3", json!({"m/a-b": "1", "m/ab": "2", "c": "3"})),
        ("m: {a-b: 1, ab: 2}", "m.aB: 3", json!({"m.aB": "3"})),
    ] {
        let text = format!("{base}\n---\nON: prod\n{prod}\n---\nON: dev\n{}", base.replace('1', "9"));
        assert_eq!(yaml(&text), Ok(expected), "{text}");
    }
    let layers = [("a.yaml", "mq: {host: localhost}"), ("b.properties", "mq.host=mq.prod")];
    assert_eq!(read(json!({"layers": ["a.yaml", "b.properties"]}), &layers), Ok(json!({"mq/host": "mq.prod"})));
    let services = [("base/my-app.yaml", "a: 1"), ("prod/myapp.yaml", "a: 2")];
    assert_eq!(read(json!({"layers": ["base", "prod"]}), &services), Ok(json!({"my-app/a": "1", "myapp/a": "2"})));
}

#[test]
fn a_list_is_replaced_whole() {
    for (base, prod, expected) in [
        ("hosts[0]: a\nhosts[1]: b", "hosts[0]: c", json!({"hosts[0]": "c"})),
        ("hosts[0]: a\nhosts[1]: b", "hosts[1]: d\nhosts[0]: c", json!({"hosts[0]": "c", "hosts[1]": "d"})),
        ("hosts[0]: a\nhosts[1]: b", "hosts: c,d", json!({"hosts": "c,d"})),
        ("hosts[0]: a\nhosts[1]: b", "hosts: []", json!({"hosts": "[]"})),
        ("hosts: [a, b]", "hosts[0]: c", json!({"hosts[0]": "c"})),
        ("hosts: a,b", "hosts[0]: c", json!({"hosts[0]": "c"})),
        ("u[0].name: a\nu[0].role: b\nusers: 1", "u[0].name: c", json!({"u[0].name": "c", "users": "1"})),
        ("codes[404]: a\ncodes[500]: b", "codes[404]: c", json!({"codes[404]": "c", "codes[500]": "b"})),
        ("shards: {0: a, 1: b}", "shards: {1: c}", json!({"shards/0": "a", "shards/1": "c"})),
    ] {
        assert_eq!(yaml(&format!("{base}\n---\nON: prod\n{prod}")), Ok(expected), "{base} under {prod}");
    }
    assert_eq!(properties("h[0]=a\nh[1]=b\n#---\nON=prod\nh[0]=c"), Ok(json!({"h[0]": "c"})));
    assert_refused(properties("h[0]=a\nh[1]=b\n#---\nON=prod\nh[1]=c"), &["a.properties:5", "no item [0]"]);
}

#[test]
fn groups_and_includes_add_profiles() {
    for (settings, given, counts) in [
        ("spring.profiles.group.prod: db", json!(["prod"]), true),
        ("spring: {profiles: {group: {prod: [mq, all], all: 'db, prod'}}}", json!(["prod"]), true),
        ("spring.profiles.group.prod[0]: mq\nspring.profiles.group.prod[1]: db", json!(["prod"]), true),
        ("spring.profiles.group[prod-EU]: db", json!(["prod-EU"]), true),
        ("spring.profiles.group.prod-eu: db", json!(["prodeu"]), false),
        ("spring.profiles.group.dev: db", json!(["prod"]), false),
        ("spring.profiles.group.prod: db\n---\nspring.profiles.group.prod: mq", json!(["prod"]), false),
        ("spring.profiles.group.default: db", json!([]), true),
        ("spring.profiles.include: [db]", json!(["prod"]), true),
        ("spring.profiles.active: db", json!([]), true),
        ("spring.profiles.active: db", json!(["prod"]), false),
        ("spring.profiles.active: ${PROFILE}", json!(["prod"]), false),
        ("spring.profiles.default: db", json!([]), true),
        ("spring.profiles.default: db\nspring.profiles.include: mq", json!([]), false),
    ] {
        let expected = Ok(if counts { json!({"a/x": "1"}) } else { json!({}) });
        let text = format!("ON: db\nx: 1\n---\n{settings}");
        assert_eq!(read(json!({"profiles": given}), &[("a.yaml", &text)]), expected, "{settings}");
    }
    let with_group_in = |name| read(json!({}), &[(name, "spring.profiles.group.prod: db"), ("a.yaml", "ON: db\nx: 1")]);
    assert_eq!(with_group_in("application.yml"), Ok(json!({"a/x": "1"})));
    assert_eq!(with_group_in("another-service.yml"), Ok(json!({})));
    let layers = [("a.yaml", "ON: db\nx: 1"), ("b.yaml", "spring.profiles.include: db")];
    assert_eq!(read(json!({"layers": ["a.yaml", "b.yaml"]}), &layers), Ok(json!({"x": "1"})));
}

#[test]
fn what_only_a_running_application_knows_is_refused() {
    for (text, words) in [
        ("x: 1\n---\nspring.config.activate.on-cloud-platform: kubernetes\nx: 2", ["a.yaml:3", "cloud platform"]),
        ("x: 1\n---\nON: ${TARGET}\nx: 2", ["a.yaml:3", "placeholder"]),
        ("spring.profiles.include: '@extra@'\n---\nON: db\nx: 2", ["a.yaml:3", "placeholder"]),
        ("x: 1\n---\nON: prod\nspring.profiles.include: db", ["a.yaml:4", "always counts"]),
        ("x: 1\n---\nON: dev\nspring.profiles.group.prod: db", ["a.yaml:4", "always counts"]),
    ] {
        assert_refused(yaml(text), &words);
    }
    let elsewhere = "x: 1\n---\nON: dev\nspring.config.activate.on-cloud-platform: kubernetes\nx: 2";
    assert_eq!(yaml(elsewhere), Ok(json!({"x": "1"})));
}

#[test]
fn the_active_profiles_are_bounded_however_they_are_named() {
    let names = |count: usize| Vec::from_iter((0..count).map(|number| format!("p{number}")));
    let for_many = format!("ON={}\ndb=1", names(200_000).join("|"));
    let with = |profiles: Vec<String>, first: &str| {
        read(json!({"profiles": profiles}), &[("a.properties", &format!("{first}\n#---\n{for_many}"))])
    };
    assert_eq!(with(names(200), "x=1"), Ok(json!({"a/x": "1", "a/db": "1"})));

    let listed = names(201).join(",");
    for (profiles, first) in [
        (names(100_000), "x=1".to_owned()),
        (vec!["p".repeat(256)], "x=1".to_owned()),
        (names(1), format!("spring.profiles.include={listed}")),
        (names(1), format!("spring.profiles.group.p0={listed}")),
    ] {
        let refusal = with(profiles, &first).unwrap_err();
        assert!(refusal.contains("more than 200 profiles") && refusal.lines().count() == 1, "{refusal}");
    }
}

#[test]
fn reading_a_tree_stops_at_the_time_limit() {
    let many_leaves = String::from_iter((0..100).map(|number| format!("key{number}=1\n")));
    let many_files = Value::from_iter((0..100).map(|number| (format!("{number}.txt"), "")));
    for files in [json!({"a.properties": many_leaves}), many_files] {
        let body = json!({"format": "tree", "prefix": "", "expand": true, "profiles": [], "files": files});
        let readings = std::cell::Cell::new(0);
        let out_of_time = || readings.replace(readings.get() + 1) == 10;
        let errors = compile_in_time(&document(body).unwrap(), LIMITS, &out_of_time).err().unwrap();
        assert!(errors.len() == 1 && errors[0].detail.contains("KVPLAN_MAX_EVALUATION_SECONDS"), "{errors:?}");
        assert_eq!(readings.get(), 11);
    }
}

#[test]
fn a_list_of_globs_is_bounded() {
    let refusal = read(json!({"include": ["?".repeat(1 << 20)]}), &[]).unwrap_err();
    assert!(refusal.contains("longer than 512 KiB") && refusal.len() < 500, "{refusal}");
}
