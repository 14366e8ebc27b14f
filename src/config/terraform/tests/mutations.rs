//! A seeded property test: whatever the text, there is a result or a placed error, and never a panic.

use super::expressions::{cases, world};
use crate::hcl::function_names;
use crate::model::{Code, Limits};

const SPLINTERS: [&str; 20] = [
    "\"", "${", "%{", "~}", "}", "[", "]", "(", ")", "\n", "\\", "<<-E\n", "é", "\u{301}", "...", "[*]", "-", "%",
    "9e9", "\r",
];
const ARGUMENTS: [&str; 24] = [
    "null",
    "tolist(null)",
    "0",
    "-1",
    "0.5",
    "9223372036854775807",
    "-9223372036854775808",
    "1e300",
    "128",
    "true",
    r#""""#,
    r#""é\u0301%""#,
    r#""%5.2g""#,
    r#""/[\\/""#,
    r#""::/0""#,
    r#""0.0.0.0/0""#,
    r#""9999-12-31T23:59:59-23:59""#,
    "[]",
    "[null]",
    r#"[1, "a", [2]]"#,
    "toset([1])",
    "{}",
    "{ a = [null] }",
    "sensitive([1])",
];

fn check(expression: &str) {
    let mut world = world(expression);
    world.limits = Limits { evaluation_bytes: 1 << 20, ..Limits::DEFAULT };
    for error in world.declare().err().unwrap_or_default() {
        assert!(error.place.is_some() && error.code != Code::Internal, "{expression}: {error}");
    }
}

#[test]
fn damaged_expressions() {
    let (cases, mut random) = (cases(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let mut text = random.choice(&cases).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, if random.bool() { random.choice(SPLINTERS).unwrap() } else { "" });
        }
        check(&text);
    }
}

#[test]
fn every_function_with_odd_arguments() {
    let (mut names, mut random) = (function_names().collect::<Vec<_>>(), fastrand::Rng::with_seed(2));
    names.sort_unstable();
    for name in names {
        let calls = (0..300).map(|_| {
            let arguments: Vec<_> = (0..random.usize(1..4)).map(|_| random.choice(ARGUMENTS).unwrap()).collect();
            format!("can({name}({}))", arguments.join(", "))
        });
        calls.collect::<Vec<_>>().chunks(15).for_each(|calls| check(&calls.join(", ")));
    }
}
