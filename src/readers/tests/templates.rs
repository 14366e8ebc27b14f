use super::Effect::{Blocks, Fails, Restarts, Unknown};
use super::*;

/// The key `a` goes from one value to another, or away. `db/x` and `list/one` stay.
fn of_a(spec: TemplateSpec, from: &str, to: Option<&str>) -> Option<Impact> {
    let others = [("db/x", "1"), ("list/one", "1")];
    let with = |value: Option<&str>| values(&Vec::from_iter(others.into_iter().chain(value.map(|value| ("a", value)))));
    impact(task(spec), &with(Some(from)), &with(to))
}

#[test]
fn each_template_has_its_effect() {
    for (text, from, to, expected) in [
        (r#"{{ key "a" }}"#, "1", Some("2"), Some(Restarts)),
        (r#"{{ key "/a" }}"#, "1", None, Some(Blocks)),
        (r#"{{ key "a@dc2" }}"#, "1", None, None),
        (r#"{{ keyOrDefault "a" "1" }}"#, "1", None, None),
        (r#"{{ key "a" | parseInt }}"#, "1", Some("ten"), Some(Fails)),
        (r#"{{ key "a" | parseInt }}"#, "1", Some("01"), None),
        (r#"{{ key (printf "db/%s" (key "a")) }}"#, "x", Some("y"), Some(Blocks)),
        (r#"{{ if eq (env "STAGE") "test" }}{{ key "a" }}{{ end }}"#, "1", None, None),
        (r#"{{ if eq (env "OTHER") "test" }}{{ key "a" }}{{ end }}"#, "1", None, Some(Unknown)),
        (r#"{{ with secret "s" }}{{ .Data.x }}{{ key "a" }}{{ end }}"#, "1", None, Some(Blocks)),
        (r#"{{ range service "s" }}{{ .Port }}{{ key "a" }}{{ end }}"#, "1", Some("2"), Some(Restarts)),
        (r#"{{ range service "s" }}{{ key "a" | parseInt }}{{ end }}"#, "1", Some("x"), Some(Unknown)),
        (r#"{{ with secret (key "a") }}{{ end }}"#, "1", Some("2"), Some(Unknown)),
        (r#"{{ key (env "node.class") }}"#, "1", Some("2"), Some(Unknown)),
        (r#"{{ key (printf "db/%s" (env "node.class")) }}"#, "1", Some("2"), None),
        (r#"{{ .Name }}{{ key "a" }}"#, "1", None, Some(Blocks)),
        (r#"{{ len 1 }}{{ key "a" }}"#, "1", None, Some(Unknown)),
        (r#"{{ range tree "/" }}{{ .Value | parseInt }}{{ end }}"#, "1", Some("x"), Some(Fails)),
        (r#"{{{ key "a" }}"#, "1", None, Some(Unknown)),
        (r#"{{ key "a" | plugin "rm" }}"#, "1", Some("2"), Some(Unknown)),
        (r#"{{ $p := "db/x" }}{{ if env "U" }}{{ $p = "a" }}{{ end }}{{ key $p }}"#, "1", None, Some(Unknown)),
        (r#"{{ range loop 2 }}{{ if env "U" }}{{ break }}{{ end }}{{ key "a" }}{{ end }}"#, "1", None, Some(Unknown)),
        (r#"{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}"#, "1", Some("2"), Some(Unknown)),
        (r#"{{ range loop 9999 }}{{ range loop 9999 }}{{ end }}{{ end }}"#, "1", Some("2"), Some(Unknown)),
        (r#"{{ $v := "x" }}{{ range loop 99 }}{{ $v = print $v $v }}{{ end }}"#, "1", Some("2"), Some(Unknown)),
    ] {
        let found = of_a(spec(text), from, to);
        assert_eq!(found.as_ref().map(|impact| impact.effect), expected, "{text}: {found:?}");
    }
}

#[test]
fn quotes_in_two_branches_of_an_env_file_do_not_cancel_out() {
    let text = r#"A={{ if env "U" }}{{ key "a" }}{{ else }}{{ key "a" }}{{ end }}"#;
    let effect = |to| of_a(TemplateSpec { is_env_file: true, ..spec(text) }, "1", Some(to)).unwrap().effect;
    assert_eq!(effect("it's"), Unknown);
    assert_eq!(effect("2"), Restarts);
}

#[test]
fn a_reader_that_was_broken_is_not_broken_again() {
    assert!(!of_a(spec(r#"{{ key "gone" }}{{ key "a" }}"#), "1", None).unwrap().breaks());
}

#[test]
fn a_restart_says_how_many_and_how_soon() {
    let reason = of_a(spec(r#"{{ key "a" }}"#), "1", Some("2")).unwrap().reason;
    assert_eq!(reason, "local/app changes, which restarts all 12 instances within 5 s");
}

#[test]
fn a_path_made_of_a_secret_is_not_quoted() {
    let program = task(spec(r#"{{ key (print "db/" (key "secret")) }}"#));
    let before = values(&[("secret", "x"), ("db/x", "1")]);
    let found = impact(program, &before, &values(&[("secret", "hunter2"), ("db/x", "1")])).unwrap();
    assert!(found.breaks() && !format!("{found:?}").contains("hunter2"), "{found:?}");
}

#[test]
fn no_part_of_a_template_panics() {
    let text =
        r#"é{{- /* c */ -}}{{ range $i, $p := tree "list" }}{{ printf "%é\u00e9" $p.Key 0x1 'é' | len }}{{ end }}"#;
    for (cut, character) in text.char_indices() {
        for damaged in [text[..cut].to_owned(), [&text[..cut], &text[cut + character.len_utf8()..]].concat()] {
            assert!(of_a(spec(&damaged), "1", Some("2")).is_none_or(|impact| !impact.breaks()), "{damaged}");
        }
    }
    assert_eq!(of_a(spec(&"{{ if 1 }}".repeat(100_000)), "1", None).unwrap().effect, Unknown);
}

#[test]
fn a_costly_template_is_followed_only_for_a_plan() {
    let costly = spec(r#"{{ range loop 5000 }}{{ end }}{{ key "a" }}"#);
    assert!(Template::from(costly.clone()).may_read_under("other/"));
    assert!(!Template::from(spec(r#"{{ range loop 50 }}{{ end }}{{ key "a" }}"#)).may_read_under("other/"));
    assert_eq!(of_a(costly, "1", None).unwrap().effect, Blocks);
    assert!(of_a(spec(r#"{{ range loop 5000 }}{{ end }}{{ key "b" }}"#), "1", None).is_none());
}

#[test]
fn work_that_no_output_shows_is_counted() {
    let often = |body: &str| format!("{{{{ range $n := loop 20000 }}}}{body}{{{{ end }}}}");
    let long = "a".repeat(1 << 20);
    for (what, text) in [
        ("compiling", often(r#"{{ if regexMatch (printf "\\pL{15}%d" $n) "" }}{{ end }}"#)),
        ("ignoring case", format!(r#"{{{{ regexMatch `(?i){}` "" }}}}"#, r"\p{Any}".repeat(2000))),
        ("many groups", format!(r#"{{{{ regexReplaceAll "{}" "$1" "a" }}}}"#, "(a?)".repeat(4000))),
        ("one search", format!(r#"{{{{ regexMatch "(a{{100}}){{100}}b" "{long}" }}}}"#)),
        ("a search for each match", format!(r#"{{{{ regexReplaceAll ".*b|a" "" "{long}" }}}}"#)),
        ("a long text", often(&format!(r#"{{{{ if "{long}" }}}}{{{{ end }}}}"#))),
        ("many constants", often(&format!("{{{{ if and {} }}}}{{{{ end }}}}", "1 ".repeat(10_000)))),
        ("many variables", "{{ $a := 1 }}".to_owned() + &"{{ $b := 1 }}".repeat(10_000) + &often("{{ $a }}")),
        ("a long list", format!(r#"{{{{ split "a" "{long}" | len }}}}"#)),
    ] {
        let found = of_a(spec(&format!(r#"{text}{{{{ key "a" }}}}"#)), "1", Some("2")).unwrap();
        assert!(found.effect == Unknown && found.reason.contains("takes more work"), "{what}: {found:?}");
    }
}

#[test]
fn an_expression_in_a_loop_is_compiled_once() {
    let text = r#"{{ range loop 2000 }}{{ key "a" | regexReplaceAll "(\\w+)-(\\w+)" "$2" }}{{ end }}"#;
    assert_eq!(of_a(spec(text), "x-1", Some("x-2")).unwrap().effect, Restarts);
    assert!(of_a(spec(text), "x-1", Some("y-1")).is_none());
}

#[test]
fn listing_a_folder_costs_the_keys_below_it() {
    let paths = Vec::from_iter((0..10_000).map(|number| format!("list/deep/{number}")));
    let with = |value| values(&Vec::from_iter(paths.iter().map(|path| (&**path, "")).chain([("a", value)])));
    let text = r#"{{ range loop 20000 }}{{ range ls "list" }}{{ end }}{{ end }}{{ key "a" }}"#;
    let found = impact(task(spec(text)), &with("1"), &with("2")).unwrap();
    assert!(found.reason.contains("takes more work"), "{found:?}");
}
