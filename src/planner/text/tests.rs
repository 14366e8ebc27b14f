use proptest::prelude::*;

use super::*;
use crate::model::{Content, Scope};

fn update(before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) -> String {
    let update = Change {
        key: Scope::of_datacenter("dc1").key("web/conf"),
        action: Action::Update,
        resource: None,
        moved_from: None,
        before: Some(Content::new(before.as_ref(), 0)),
        after: Some(Content::new(after.as_ref(), 0)),
        drift: false,
        sensitive: false,
        layer: None,
        turn: None,
    };
    let mut out = String::new();
    change(&mut out, &update, Tense::Planned, None);
    out
}

/// The lines under the heading, without their indentation.
fn body(before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) -> Vec<String> {
    update(before, after).lines().skip(1).map(|line| line[4..].to_owned()).collect()
}

#[test]
fn the_text_shows_whitespace_and_obeys_no_escape() {
    assert_eq!(update("a", "a\n"), "~ web/conf  (updated; only whitespace differs)\n    - \"a\"\n    + \"a\\n\"\n");
    assert_eq!(body("a", "\x1b[2J"), [r#"- "a""#, r#"+ "\u{1b}[2J""#]);
    assert_eq!(body("a\nb\nc\n", "a\nb \nc\n"), ["  | a", "- | b", "+ | b·", "  | c"]);
}

#[test]
fn a_binary_value_shows_the_rows_that_differ() {
    let old: Vec<u8> = (0..100).map(|number| number * 2).collect();
    let new = [&old[..40], &[0xff], &old[41..]].concat();
    let expected = [
        "- binary, 100 bytes",
        "+ binary, 100 bytes",
        "- 00000020  40 42 44 46 48 4a 4c 4e 50 52 54 56 58 5a 5c 5e",
        "+ 00000020  40 42 44 46 48 4a 4c 4e ff 52 54 56 58 5a 5c 5e",
    ];
    assert_eq!(body(old, new), expected);
}

#[test]
fn stray_bytes_and_look_alikes_are_spelled_out() {
    assert_eq!(body(b"Z\xfcrich", "Zürich"), [r#"- "Z\xfcrich""#, r#"+ "Zürich""#]);
    assert_eq!(body("café 1", "cafe\u{301} 2"), [r#"- "café 1""#, r#"+ "cafe\u{301} 2""#]);
    assert_eq!(body("a\u{fe0f}", "a"), [r#"- "a\u{fe0f}""#, r#"+ "a""#]);
    assert_eq!(body("\u{212b}", "\u{c5}"), [r#"- "\u{212b}""#, r#"+ "Å""#]);
    assert_eq!(body("नमस्ते", "नमस्कार"), [r#"- "नमस्ते""#, r#"+ "नमस्कार""#]);
}

#[test]
fn a_change_is_found_among_lines_that_were_indented_anew() {
    let document = |indent: &str, port| {
        let line = |n| format!("{indent}\"service{n}\": {{\"port\": {}}},\n", if n == 400 { port } else { 80 });
        format!("{{\n{}{indent}\"end\": true\n}}\n", (0..600).map(line).collect::<String>())
    };
    let lines = body(document("  ", 80), document("    ", 8080));
    assert_eq!(lines[0], "~ service400.port: 80 -> 8080");
    assert!(lines.len() < 25 && lines.contains(&r#"+ |     "service400": {"port": 8080},"#.to_owned()), "{lines:#?}");
    assert_eq!(body(document("  ", 80), document("\t", 80))[0], "(formatting only)");
}

#[test]
fn no_change_of_whitespace_passes_for_context() {
    let side = |word: &str, indent: &str| (0..10).map(|n| format!("{word}\n{indent}{n}\n")).collect::<String>();
    assert!(body(side("old", ""), side("new", " ")).contains(&"+ |  9".to_owned()));
}

#[test]
fn formatting_only_is_said_only_when_no_reader_could_tell() {
    for (before, after, lead) in [
        (r#"{"a":"\u00e9"}"#, r#"{ "a": "é" }"#, "(formatting only)"),
        (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, "(formatting only, and the order of the fields)"),
        ("a: [x, z]", "'a':\n- 'x'\n- z # last", "(formatting only, or comments)"),
        ("[9007199254740993]", "[9007199254740992]", "~ [0]: 9007199254740993 -> 9007199254740992"),
        ("port: 80", "port: '80'", r#"~ port: 80 -> "80""#),
        ("country: NO", "country: 'NO'", r#"~ country: NO -> "NO""#),
        ("a:\n  b: 1\n", "a:\nb: 1\n", "+ a: "),
        (r#"{"a.b":1}"#, r#"{"a":{"b":1}}"#, "+ a.b: 1"),
        (r#"{"a":1,"a":2}"#, r#"{"a":2}"#, r#"- "{\"a\":1,\"a\":2}""#),
        (r#"{"a": 1}"#, r#"{"a": 1,}"#, r#"- "{\"a\": 1}""#),
    ] {
        assert_eq!(body(before, after)[0], lead);
    }
}

#[test]
fn a_long_line_is_cut_around_its_change() {
    let [before, after] = ["old", "new"].map(|word| format!("{0}{word} {0}", "filler ".repeat(5000)));
    let lines = body(before, after);
    assert!(lines[0].contains("old") && lines[1].contains("new") && lines[1].len() < 200, "{lines:?}");
}

#[test]
fn one_character_of_a_long_word_is_found() {
    let digits: String = (0..13).map(|n| blake3::hash(&[n]).to_hex().to_string()).collect();
    let changed = |places: &[usize]| -> String {
        digits.chars().enumerate().map(|(at, digit)| if places.contains(&at) { 'x' } else { digit }).collect()
    };
    let lines = body(&digits, changed(&[700]));
    assert!(lines[1].contains('x') && lines[1].len() < 250, "{lines:?}");
    assert!(lines[2].contains("from character 701") && lines[2].contains("becomes \"x"), "{lines:?}");
    assert!(body(&digits, changed(&[5, 700]))[1].matches(['x', '…']).eq(["x", "…", "x"]));

    let field = &body(format!("key: k{digits}"), format!("key: k{}", changed(&[700])))[0];
    assert!(field.starts_with("~ key: …") && field.contains('x') && field.len() < 500, "{field}");
    // Each line is cut beside the one that replaces it, and not beside its neighbour.
    let lines = body(format!("{digits}\n1{digits}\n"), format!("{}\n1{}\n", changed(&[300]), changed(&[700])));
    assert!(lines[0].contains(&digits[290..310]) && lines[1].contains(&digits[690..710]), "{lines:#?}");
}

#[test]
fn a_letter_of_another_script_is_told_from_its_look_alike() {
    for (before, after, expected) in [
        ("paypal", "p\u{430}ypal", r"p\u{430}ypal"),
        ("example.com", "p\u{430}ypal.com", r"p\u{430}ypal.com"),
        ("cop", "\u{441}\u{43e}\u{440}", r"\u{441}\u{43e}\u{440}"),
        ("a-b", "a\u{2010}b", r"a\u{2010}b"),
        ("a сказка 1", "a сказка 2", "a сказка 2"),
        ("kapı 1", "kapı 2", "kapı 2"),
    ] {
        assert_eq!(body(before, after)[1], format!("+ \"{expected}\""));
    }
}

#[test]
fn a_field_that_leaves_its_map_is_seen_among_yaml_that_was_indented_anew() {
    let yaml = |end: &str, step: usize, depth_of_tls: usize| {
        let fields = |name: &str| (0..20).map(|n| format!("{:1$}{name}{n}: 1\n", "", 2 * step)).collect::<String>();
        let map = |name: &str| format!("{:step$}{name}:\n{}", "", fields(name));
        let tls = format!("{:1$}tls: true\n", "", depth_of_tls * step);
        format!("kind: A\n---\nspec:\n{}{tls}{}{end}", map("server"), map("client"))
    };
    // With the second end it cannot be parsed, as a template cannot. With a step of 4, the line itself stays as it is.
    for (end, step) in [("", 3), ("", 4), ("{{ end }}: [\n", 3), ("{{ end }}: [\n", 4)] {
        let lines = body(yaml(end, 2, 2), yaml(end, step, 1));
        assert!(lines.iter().any(|line| line.ends_with(&format!("| {:step$}tls: true", ""))), "{lines:#?}");
        assert!(lines.len() < 40 && !lines.concat().contains("whitespace"), "{lines:#?}");
        if end.is_empty() {
            assert_eq!(lines[..2], ["+ document 2: spec.tls: true", "- document 2: spec.server.tls: true"]);
        }
    }
    assert!(!update("  a:\n  b: 1\n", "a:\n  b: 1\n").contains("only whitespace"));
}

#[test]
fn items_and_bytes_are_aligned() {
    let item = |n: usize, port: usize| format!(r#"{{"host":"h{n}","port":{port}}}"#);
    let items = Vec::from_iter((2..100).map(|n| item(n, 80))).join(",");
    let fields = |before: String, after: String| {
        Vec::from_iter(body(before, after).into_iter().take_while(|line| !line.starts_with("- \"")))
    };
    assert_eq!(fields(format!("[{items}]"), format!("[7,{items}]")), ["+ [0]: 7"]);
    assert_eq!(fields(format!("[7,{items}]"), format!("[{items}]")), ["- [0]: 7"]);
    assert_eq!(
        fields(format!("[{},{items}]", item(1, 80)), format!("[{},{},{items}]", item(0, 9), item(1, 81))),
        [r#"+ [0].host: "h0""#, "+ [0].port: 9", "~ [1].port: 80 -> 81"]
    );

    let old: Vec<u8> = (0..250).flat_map(|n| *blake3::hash(&[n]).as_bytes()).collect();
    let lines = body(&old, [&old[..100], &[0xff], &old[100..]].concat());
    assert!(lines.len() == 4 && lines[3].starts_with("+ 00000060") && lines[3].contains("ff"), "{lines:#?}");
    assert_eq!(body(&old, [&old[..100], &old[101..7000], &[0xff], &old[7000..]].concat()).len(), 6);
}

proptest! {
    #[test]
    fn two_lists_that_differ_have_a_field_that_differs(
        sides in prop::array::uniform2(prop::collection::vec(prop::sample::select(&["1", "2", "[]", "{}", "[1]", "[1,2]", r#"{"a":1}"#][..]), 0..6)),
    ) {
        let lines = body(format!("[{}]", sides[0].join(",")), format!("[ {}]", sides[1].join(",")));
        prop_assert_eq!(lines[0].contains("formatting only"), sides[0] == sides[1]);
    }

    #[test]
    fn two_binary_values_that_differ_show_bytes_that_differ(
        sides in prop::array::uniform2(prop::collection::vec(prop::sample::select(&b"\0\xff"[..]), 0..80)),
    ) {
        let [old, new] = sides.each_ref().map(|side| [b"\xff\0", &side[..]].concat());
        let lines = body(&old, &new);
        let rows = |sign| Vec::from_iter(lines.iter().skip(2).filter_map(|line| line.strip_prefix(sign)));
        prop_assert_eq!(rows('-') != rows('+'), old != new);
    }

    #[test]
    fn two_values_that_differ_show_a_difference(
        sides in prop::array::uniform2(prop::collection::vec(prop::sample::select(&b"a- :\n\n[]{}\"#\0\xe9\xc3"[..]), 0..24)),
    ) {
        let lines = body(&sides[0], &sides[1]);
        prop_assert_eq!(lines.iter().any(|line| line.starts_with(['-', '+'])), sides[0] != sides[1]);
    }
}
