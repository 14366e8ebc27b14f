use serde_json::{Value, json};

use super::*;
use crate::domain::Kind;
use crate::domain::{Goal, PlanId};
use crate::model::{Content, Scope};
use crate::model::{Diagnostic, Severity};

const NORMAL: Kind = Kind::Requested(Goal::Configuration);
const SECRET: &str = "hunter2";

/// A path that holds `secret` is sensitive.
fn change(path: &str, before: Option<&str>, after: Option<&str>) -> Change {
    let action = match (before, after) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ => Action::Update,
    };
    Change {
        key: Scope::of_datacenter("dc1").key(path),
        action,
        resource: None,
        moved_from: None,
        before: before.map(Content::from),
        after: after.map(Content::from),
        drift: false,
        sensitive: path.contains("secret"),
        layer: None,
        turn: Some(0),
    }
}

fn compiled(mut policy: Value) -> Result<Compiled, String> {
    policy.as_object_mut().unwrap().entry("workspaces").or_insert(json!(["*"]));
    compile("p", &read_policy(policy.to_string().as_bytes())?, &Limits::DEFAULT).map_err(|mistake| mistake.to_string())
}

fn judged(policy: &Compiled, kind: Kind, changes: &[Change], is_out_of_time: bool) -> Judged {
    let (hides, place_of) = (&|key: &Key| key.path.contains("hidden"), &|_: &Key| None);
    let case =
        Case { workspace: "prod-a", kind, created_at: Timestamp::UNIX_EPOCH, changes, readers: &[], hides, place_of };
    judge([(Uuid::nil(), policy)], &case, Bounds { limits: &Limits::DEFAULT, out_of_time: &|| is_out_of_time })
}

fn of_value(parse: &str, schema: &Value, path: &str, value: &str) -> Vec<Diagnostic> {
    let policy = compiled(json!({"values": [{"paths": "**", "parse": parse, "schema": schema}]})).unwrap();
    judged(&policy, NORMAL, &[change(path, None, Some(value))], false).diagnostics
}

#[track_caller]
fn assert_says(found: &[Diagnostic], expected: Option<&str>, case: &str) {
    let text: String = found.iter().map(ToString::to_string).collect();
    assert!(expected.map_or(found.is_empty(), |part| text.contains(part)), "{case}: {text:?}");
}

#[test]
fn a_value_is_read_in_its_syntax_and_checked() {
    let port = json!({"type": "integer", "maximum": 65535});
    let nested = json!({"properties": {"db": {"items": {"properties": {"port": port}, "required": ["port"]}}}});
    for (parse, schema, value, expected) in [
        ("json", &port, "8080", None),
        ("json", &port, "\u{feff}8080\r\n", None),
        ("json", &port, "80800", Some("the value is greater than the maximum of 65535. 80800 is")),
        ("json", &port, "1e999", Some("greater than the maximum")),
        ("json", &port, "", Some("is not valid JSON")),
        ("text", &port, "8080", Some("is not of type \"integer\"")),
        ("json", &nested, r#"{"db": [{"port": 1}, {"port": 70000}]}"#, Some("the value at /db/1/port is greater")),
        ("json", &nested, r#"{"db": [{}]}"#, Some("the value at /db/0 lacks \"port\"")),
        ("json", &nested, "{\n  \"db\": [],\n}", Some("At line 2, column 11")),
        ("json", &nested, r#"{"db": [{"port": 70000, "port": 1}]}"#, Some("a name is used twice")),
        ("json", &Value::Null, &"[".repeat(100_000), Some("past the server's limits")),
        ("yaml", &nested, "db:\n- &a {port: 0x50}\n- {<<: *a}", None),
        ("yaml", &nested, "db:\n- port: '80'", Some("/db/0/port is not of type")),
        ("yaml", &nested, "db: [", Some("is not valid YAML")),
        ("toml", &nested, "[[db]]\nport = 8_080\nsince = 2026-01-01", None),
        ("toml", &nested, "[[db]]\nport = 80_800", Some("/db/0/port is greater")),
        ("text", &json!({"format": "ipv4"}), "10.0.0.1", None),
        ("text", &json!({"format": "ipv4"}), "10.0.0.256", Some("is not a \"ipv4\"")),
        ("text", &json!({"format": "idn-email"}), "jörg@bücher.example", None),
        ("text", &json!({"format": "idn-email"}), "bücher.example", Some("is not a \"idn-email\"")),
        ("text", &json!({"format": "idn-hostname"}), "-bücher.example", Some("is not a \"idn-hostname\"")),
        ("text", &json!({"pattern": "^(a+)+$"}), &("a".repeat(100_000) + "!"), Some("does not match")),
    ] {
        let found = of_value(parse, schema, "web/a", value);
        assert_says(&found, expected, &format!("{value:.60}"));
        assert!(
            found.iter().all(|it| it.summary.len() + it.detail.len() < 1000 && it.path.as_deref() == Some("web/a"))
        );
    }
    assert_says(&of_value("json", &port, "web/folder/", ""), None, "a folder");
}

#[test]
fn no_summary_quotes_a_value_and_no_detail_quotes_a_sensitive_one() {
    let (text, list, named) = (json!(SECRET), json!([SECRET, SECRET]), json!({SECRET: SECRET}));
    for (schema, value) in [
        (json!({"type": "integer"}), &text),
        (json!({"enum": [1]}), &text),
        (json!({"const": 1}), &text),
        (json!({"not": {"enum": [SECRET]}}), &text),
        (json!({"anyOf": [{"maxLength": 1}, {"format": "uri"}]}), &text),
        (json!({"oneOf": [true, true]}), &text),
        (json!(false), &text),
        (json!({"uniqueItems": true}), &list),
        (json!({"contains": false}), &list),
        (json!({"unevaluatedItems": false}), &list),
        (json!({"additionalProperties": false}), &named),
        (json!({"properties": {"a": true}, "additionalProperties": false}), &named),
        (json!({"additionalProperties": {"type": "integer"}}), &named),
        (json!({"unevaluatedProperties": false}), &named),
        (json!({"propertyNames": {"maxLength": 1}}), &named),
    ] {
        for path in ["plain", "secret", "hidden"] {
            let [found] = &of_value("json", &schema, path, &value.to_string())[..] else { panic!("{schema}") };
            assert!(!found.summary.contains(SECRET) && (path == "plain" || !found.detail.contains(SECRET)), "{found}");
        }
    }
    for (parse, broken) in [("json", SECRET), ("yaml", "a: *hunter2"), ("toml", "hunter2 = 1\nhunter2 = 2")] {
        let [found] = &of_value(parse, &Value::Null, "secret", broken)[..] else { panic!("{broken}") };
        assert!(!found.to_string().contains(SECRET), "{found}");
    }
}

#[test]
fn references_that_loop_or_multiply_end() {
    let doubling = |keyword: &str| {
        let next = |level: usize| json!({"$ref": format!("#/$defs/{}", level + 1)});
        let mut levels: Value = (0..60).map(|at| (at.to_string(), json!({keyword: [next(at), next(at)]}))).collect();
        levels["60"] = json!({"type": "string"});
        json!({"$ref": "#/$defs/0", "$defs": levels})
    };
    let branch = json!({"type": "array", "items": {"$ref": "#"}});
    let deep = format!("{}1{}", "[".repeat(100), "]".repeat(100));
    for (schema, value) in [
        (json!({"$ref": "#", "type": "string"}), "1"),
        (json!({"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"$ref": "#", "type": "string"}}}), "1"),
        (doubling("allOf"), "1"),
        (doubling("anyOf"), "1"),
        (doubling("oneOf"), "1"),
        (json!({"anyOf": [branch, branch]}), &deep),
        (json!({"allOf": [branch, branch]}), &deep),
    ] {
        assert_says(&of_value("json", &schema, "a", value), Some("breaks the policy"), &schema.to_string());
    }
    assert_says(&of_value("json", &branch, "a", "[[], [[1]]]"), Some("the value at /1/0/0 is not"), "a tree");
}

#[test]
fn errors_are_listed_only_if_they_fit() {
    let zeros = json!(vec![0; 20_000]).to_string();
    let numbers = Vec::from_iter(1..1000);
    let constants = Vec::from_iter(numbers.iter().map(|number| json!({"const": number})));
    let names = Vec::from_iter(numbers.iter().map(i32::to_string));
    for (schema, value) in [
        (json!({"anyOf": constants}), &zeros),
        (json!({"items": {"anyOf": constants}}), &zeros),
        (json!({"items": {"enum": numbers}}), &zeros),
        (json!({"items": {"required": names}}), &zeros.replace('0', "{}")),
    ] {
        assert_says(&of_value("json", &schema, "a", value), Some("does not match the schema"), "too many errors");
    }
    let ordinary = json!({"items": {"type": "integer", "minimum": 1}});
    assert_says(&of_value("json", &ordinary, "a", &zeros), Some("the value at /0 is less"), "a long list");
}

#[test]
fn a_search_that_could_take_too_long_is_refused() {
    let slow = json!({"pattern": "[ab]*a[ab]{9000}c"});
    let many = Vec::from_iter((0..100).map(|number| json!({"pattern": format!("a[ab]{{90}}c{number}")})));
    for (schema, value) in [
        (slow.clone(), json!("ab".repeat(50_000))),
        (json!({"items": slow}), json!(vec!["ab".repeat(5000); 10])),
        (json!({"anyOf": many}), json!("ab".repeat(50_000))),
    ] {
        assert_says(&of_value("json", &schema, "a", &value.to_string()), Some("so it was not checked"), "a long text");
    }
    let ordinary = json!({"pattern": "^[ab]+$"});
    assert_says(&of_value("text", &ordinary, "a", &"ab".repeat(150_000)), None, "a short pattern");
}

#[test]
fn a_rule_sees_the_plan_and_never_passes_by_failing() {
    let changes = [
        change("web/a", None, Some("1")),
        change("web/b", Some("old"), None),
        change("web/hidden", None, Some(SECRET)),
        change("web/secret", Some(SECRET), Some(SECRET)),
    ];
    for (condition, expected) in [
        ("plan.summary.delete < 2 && plan.summary.create == 2", None),
        ("plan.summary.delete < 1", Some((Severity::Warning, "\"p\": Too much"))),
        ("plan.mode == \"normal\" &&\n plan.origin == \"request\"", None),
        ("workspace == \"prod-a\" && startswith(workspace.name, \"prod\")", None),
        ("plan.changes[0].after.value == \"1\" && plan.changes[1].after == null", None),
        ("[for c in plan.changes : c.path if c.sensitive] == [\"web/hidden\", \"web/secret\"]", None),
        ("!strcontains(jsonencode(plan), \"hunter\")", None),
        ("plan.changes[9].drift", Some((Severity::Error, "cannot be evaluated"))),
        ("plan.changes[0].path", Some((Severity::Error, "must be true or false"))),
        ("null", Some((Severity::Error, "must be true or false"))),
        ("can(format(\"%999999999s\", workspace))", Some((Severity::Error, "cannot be evaluated"))),
    ] {
        let policy = json!({"rules": [{"condition": condition, "message": "Too much", "severity": "warning"}]});
        let found = judged(&compiled(policy).unwrap(), NORMAL, &changes, false).diagnostics;
        assert_says(&found, expected.map(|(_, part)| part), condition);
        assert_eq!(found.first().map(|it| it.severity), expected.map(|(severity, _)| severity), "{condition}");
    }
    for policy in [json!({"rules": [{"condition": "plan.summary.create > 0"}]}), json!({"values": [{"paths": "**"}]})] {
        let late = judged(&compiled(policy).unwrap(), NORMAL, &changes, true);
        assert!(late.has_failed() && late.diagnostics[0].detail.contains("KVPLAN_MAX_EVALUATION_SECONDS"));
    }
}

#[test]
fn only_a_revert_gets_by_with_warnings_and_breaches_are_counted_past_those_shown() {
    let policy = json!({
        "values": [{"paths": "**", "parse": "json"}], "rules": [{"condition": "false"}],
        "approvals": [{"paths": "gone", "group": "dba", "count": 2}, {"paths": "other", "group": "sre"}],
    });
    let (policy, id) = (compiled(policy).unwrap(), PlanId(Uuid::nil()));
    let mut changes: Vec<_> = (0..150).map(|number| change(&format!("k{number}"), None, Some("x"))).collect();
    changes.extend([
        change("gone", Some("x"), None),
        Change { action: Action::Adopt, ..change("other", None, Some("x")) },
    ]);
    let strict = [NORMAL, Kind::Push, Kind::PullRequest(1), Kind::Repair, Kind::Requested(Goal::Overrides)];
    let lenient = [Kind::Recovery(id), Kind::Requested(Goal::Before(id)), Kind::Requested(Goal::Pinned(id))];
    for (kinds, counts) in [(&strict[..], (151, 0)), (&lenient[..], (0, 151))] {
        for kind in kinds {
            let Judged { judgments, diagnostics } = judged(&policy, *kind, &changes, false);
            assert_eq!((judgments[0].errors, judgments[0].warnings), counts, "{kind:?}");
            assert!(diagnostics.len() == 101 && diagnostics[100].summary.starts_with("and 51 more"));
            assert!(judgments[0].demands == [Demand { group: "dba".to_owned(), count: 2, path: "gone".to_owned() }]);
        }
    }
}

#[test]
fn a_mistake_is_refused_with_its_place() {
    let schema = |schema: Value| json!({"values": [{"paths": "a"}, {"paths": "b", "schema": schema}]});
    let rule = |condition: &str| json!({"rules": [{"condition": condition}]});
    for (policy, expected) in [
        (json!({"workspaces": []}), "workspaces: give at least one"),
        (json!({"workspaces": ["a", "{b"]}), "workspaces[1]: the glob"),
        (json!({"value": []}), "unknown field `value`"),
        (json!({"values": [{"paths": "a", "parse": "xml"}]}), "values[0].parse: unknown variant"),
        (json!({"values": [{"paths": "/a"}]}), "values[0].paths: no path starts"),
        (json!({"values": vec![json!({"paths": "a"}); 101]}), "values: it has more than 100"),
        (schema(json!({"properties": {"a": {"type": "int"}}})), "values[1].schema.properties.a.type: "),
        (schema(json!({"maximum": 65535})), "values[1].parse: maximum checks nothing"),
        (schema(json!({"format": "ipv5"})), "values[1].schema"),
        (schema(json!({"pattern": "(?=a)"})), "look-around"),
        (schema(json!({"$ref": "#/$defs/missing"})), "values[1].schema"),
        (schema(json!({"$ref": "https://schemas.invalid/a.json"})), "only point into the schema itself"),
        (schema(json!({"$ref": "file:///no-such-schema.json"})), "only point into the schema itself"),
        (schema(json!({"description": "a".repeat(MOST_BYTES)})), "larger than"),
        (rule("true &&\n  (1 <"), "rules[0].condition: at line 2"),
        (rule("plan.summary.deletes < 1"), "Did you mean \"delete\"?"),
        (rule("var.a"), "has no \"var\""),
        (rule("lenght(plan.changes) < 1"), "length"),
        (rule("file(\"a\") == \"\""), "no files"),
        (rule("plan.summary.delete"), "must be true or false"),
        (json!({"approvals": [{"paths": "a", "group": ""}]}), "approvals[0].group"),
        (json!({"approvals": [{"paths": "a", "group": "g", "count": 0}]}), "approvals[0].count"),
        (json!({"freezes": [{"from": "Sat", "to": "Sun", "zone": "Berlin"}]}), "freezes[0].zone"),
    ] {
        let refusal = compiled(policy).err().unwrap_or_default();
        assert!(refusal.contains(expected), "no {expected:?} in {refusal:?}");
    }
}

#[test]
fn a_value_that_no_longer_parses_is_warned_of_with_no_policy() {
    for (path, before, after, expected) in [
        ("a", Some(r#" {"a": 1}"#), r#"{"a": 1,}"#, Some("holds JSON")),
        ("a", Some("[1]"), "", Some("holds JSON")),
        ("a", Some("[1]"), "2", None),
        ("a", Some("1"), "one", None),
        ("a", Some("{{ template }}"), "{{ other }}", None),
        ("a.JSON", None, "{", Some("not valid JSON")),
        ("a.json", None, "\u{feff}{}\r\n", None),
        ("a.yml", None, "a: [", Some("not valid YAML")),
        ("a.yaml", Some("{}"), "a: !vault b\n---\nc: d", None),
        ("a.yaml", None, "", None),
        ("a.toml", None, "a = ", Some("not valid TOML")),
        ("a.toml", None, "a = 1", None),
        ("é", None, "{", None),
    ] {
        assert_says(
            &no_longer_parsing(&[change(path, before, Some(after))], &|_| None, &Limits::DEFAULT),
            expected,
            after,
        );
    }
}

#[test]
fn the_example_loads_and_catches_what_it_says() {
    let policy = read_policy(include_bytes!("../../examples/policies/production.yaml")).unwrap();
    let policy = compile("production", &policy, &Limits::DEFAULT).unwrap();
    for (path, good, bad) in [
        ("web/admin_port", "8080", "80800"),
        ("web/url", "https://example.com\n", "http://example.com"),
        ("web/flags/checkout", "true\n", "yes"),
        ("web/routes.json", "[]", "[,]"),
        ("web/log_level", "info", "debug\n"),
    ] {
        let count = |value| judged(&policy, NORMAL, &[change(path, None, Some(value))], false).diagnostics.len();
        assert_eq!((count(good), count(bad)), (0, 1), "{path}");
    }
    let passwords = |path| judged(&policy, NORMAL, &[change(path, None, Some(SECRET))], false).has_failed();
    assert_eq!((passwords("web/password"), passwords("web/secret")), (true, false));
}

#[test]
fn a_new_schema_has_no_keyword_that_would_be_passed_over() {
    let check = |schema: &serde_json::Value, is_saved: bool| {
        let written = json!({"workspaces": ["*"], "values": [{"paths": "**", "parse": "json", "schema": schema}]});
        let policy = serde_json::from_value(written).unwrap();
        super::check_additions(&policy, is_saved.then_some(&policy), jiff::Timestamp::UNIX_EPOCH)
    };
    for (schema, words) in [
        (json!({"maximun": 9}), ["values[0].schema.maximun", "\"maximum\""]),
        (json!({"properties": {"a": {"anyOf": [{"max": 9}]}}}), ["schema.properties.a.anyOf.0.max", "x-"]),
    ] {
        let mistake = check(&schema, false).unwrap_err().to_string();
        assert!(words.iter().all(|word| mistake.contains(word)), "{mistake}");
        assert!(check(&schema, true).is_ok());
    }
    let sound = json!({"x-owner": "ops", "properties": {"max": {"const": {"any": 1}}}, "dependencies": {"a": ["b"]}});
    assert!(check(&sound, false).is_ok());
}

#[test]
fn the_patterns_of_one_policy_share_a_budget() {
    let check = |schema: Value| json!({"paths": "**", "parse": "json", "schema": schema});
    let large = |number: usize| format!(r"\p{{L}}{{150}}{number}x");
    let in_one_schema = Vec::from_iter((0..5000).map(|number| json!({"pattern": large(number)})));
    let as_names = Value::from_iter((0..5000).map(|number| (large(number), json!(true))));
    for checks in [
        vec![check(json!({"anyOf": in_one_schema}))],
        vec![check(json!({"$ref": "#/x-hidden", "x-hidden": {"patternProperties": as_names}}))],
        Vec::from_iter((0..100).map(|number| check(json!({"pattern": large(number)})))),
        vec![check(json!({"pattern": format!("(?i){}", r"\p{Any}".repeat(9000))}))],
        vec![check(json!({"pattern": "(a?)".repeat(7500)}))],
    ] {
        let mistake = compiled(json!({"values": checks})).err().unwrap();
        assert!(mistake.starts_with("values[") && mistake.contains("compile to more than 64 MiB"), "{mistake}");
    }

    let ordinary = Vec::from_iter((0..500).map(|number| json!({"pattern": format!(r"^\w+-{number}\.[a-z]{{2,8}}$")})));
    let schema = json!({"anyOf": ordinary});
    assert_says(&of_value("text", &schema, "a", "web-7.com"), None, "a match");
    assert_says(&of_value("text", &schema, "a", "web-500.com"), Some("breaks the policy"), "no match");
}
