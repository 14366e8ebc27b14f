//! Each way to make an evaluation explode is refused, and `try` does not swallow the refusal.

use super::World;
use super::expressions::world;
use crate::model::{Code, Limits};

/// A smaller budget keeps a debug build quick. The checks are the same.
fn assert_refused(mut world: World, what: &str) {
    world.limits = Limits { evaluation_bytes: 32 << 20, ..world.limits };
    assert_eq!(world.codes(), [Code::LimitExceeded], "{what:.80}");
}

/// Locals `v0` to `v{count}`, each made from the one before by `step`, in which `@` stands for it.
fn chain(first: &str, step: &str, count: usize) -> String {
    let steps: String =
        (0..count).map(|n| format!("v{} = {}\n", n + 1, step.replace('@', &format!("local.v{n}")))).collect();
    format!("locals {{\nv0 = {first}\n{steps}}}\n")
}

#[test]
fn expressions_that_explode() {
    let aliases: String = (0..40).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\\n", n + 1)).collect();
    for expression in [
        "1e999999999",
        "1e-999999999",
        r#"tonumber("1e99999999999999999999")"#,
        "pow(10, 1000000000)",
        r#"parseint(format("%99999d", 1) == "" ? "" : replace(format("%99999s", ""), " ", "9"), 10)"#,
        r#"format("%999999999999s", "x")"#,
        r#"format("%.999999999999f", 1)"#,
        r#"format("%099999999999999999999999d", 1)"#,
        r#"indent(999999999999, "a\nb")"#,
        "setproduct(range(1000), range(1000), range(1000), range(1000))",
        "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : 1 if false]]]",
        r#""%{ for a in range(1000) }%{ for b in range(1000) }%{ for c in range(1000) }%{ endfor }%{ endfor }%{ endfor }""#,
        r#"replace(format("%99999s", ""), " ", format("%99999s", ""))"#,
        r#"replace(format("%99999s", ""), "/ /", format("%99999s", ""))"#,
        r#"regex("( {100}){100}b", format("%99999s", ""))"#,
        r#"regexall("( {100}){100}b", format("%99999s", ""))"#,
        r#"replace(format("%99999s", ""), "/( {100}){100}b/", "")"#,
        r#"regex(replace(format("%7500s", ""), " ", "(a?)"), "a")"#,
        r#"regex("(?i)${replace(format("%9000s", ""), " ", "\\p{Any}")}", "a")"#,
        r#"jsondecode("[${replace(format("%200000s", ""), " ", "[0],")}0]")"#,
        r#"join(format("%999999s", ""), range(1000))"#,
        r#"jsondecode(replace(format("%9999s", ""), " ", "["))"#,
        r#"yamldecode(replace(format("%9999s", ""), " ", "["))"#,
        r#"yamldecode(replace(format("%9999s", ""), " ", "- "))"#,
        &format!(r#"yamldecode("a0: &a0 [x]\n{aliases}")"#),
        r#"templatefile("self.tftpl", {})"#,
    ] {
        for wrapped in [expression.to_owned(), format!("try({expression}, 1)"), format!("can({expression})")] {
            assert_refused(world(&wrapped).file("self.tftpl", r#"a${templatefile("self.tftpl", {})}"#), &wrapped);
        }
    }
}

#[test]
fn values_that_double() {
    for (first, step) in [
        (r#""x""#, r#""${@}${@}""#),
        (r#""x""#, "jsonencode([@, @])"),
        (r#""x""#, "base64encode(base64encode(@))"),
        ("[1]", "concat(@, @)"),
        ("[1]", "[@, @]"),
        ("1", "{ a = @, b = @ }"),
        ("1", "true ? null : [@, @]"),
        ("3", "@ * @"),
    ] {
        let mut world = World::of(&chain(first, step, 100));
        world.limits.evaluation_bytes = 1 << 20;
        assert_eq!(world.codes(), [Code::LimitExceeded], "{step}");
    }
    assert_refused(World::of(&chain("1", "[@]", 1000)), "a value that nests");
}

#[test]
fn a_pattern_may_have_many_groups_and_ignore_case() {
    let mut fields = world(r#"length(regex(join(",", [for n in range(50) : "(\\w+)"]), join(",", range(50))))"#);
    assert_eq!(fields.declare().unwrap().outputs["x"].json, "[50]");
    let mut name = world(r#"regex("(?i)^\\p{Lu}[\\w.-]+$", "web-1.prod")"#);
    assert_eq!(name.declare().unwrap().outputs["x"].json, r#"["web-1.prod"]"#);
}

#[test]
fn syntax_that_nests() {
    for opening in ["(", "[", "{a=", "-", "!", "f(", "\"${", "a[", "true ? 1 : ", "[for a in "] {
        assert_refused(World::of(&format!("locals {{\n a = {}", opening.repeat(100_000))), opening);
    }
    assert_refused(World::of(&format!("locals {{\n a = b{}\n}}", "[*]".repeat(100_000))), "splats");
    assert_refused(World::of(&format!("locals {{\n a = \"{}\"\n}}", "%{if true}".repeat(10_000))), "directives");
    assert_refused(World::of(&"a {\n".repeat(100_000)), "blocks");
    assert_refused(World::default().file("main.tf.json", "[".repeat(100_000)), "JSON");
}

#[test]
fn what_is_long_but_flat_is_accepted() {
    let sum = world(&format!("0{}", " + 1".repeat(50_000))).declare().unwrap();
    assert_eq!(sum.outputs["x"].json, "[50000]");
    let locals = World::of(&(chain("0", "@ + 1", 20_000) + "output \"x\" { value = local.v20000 }")).declare().unwrap();
    assert_eq!(locals.outputs["x"].json, "20000");
}

#[test]
fn the_deepest_expression_is_dropped_on_a_small_stack() {
    let deep = "false || true && 1 == 1 < 1 + 1 * (".repeat(120) + "1" + &")".repeat(120);
    assert_eq!(world(&format!("can({deep})")).declare().unwrap().outputs["x"].json, "[false]");
}

#[test]
fn too_many_instances_and_keys() {
    for count in ["200001", "1e18", "1e100"] {
        assert_refused(World::of(&format!("resource \"consul_keys\" \"a\" {{ count = {count} }}")), count);
    }
    let call = |source: &str| format!("module \"m\" {{\n source = \"{source}\"\n count = 1000\n}}");
    assert_refused(World::of(&call("./a")).file("a/main.tf", call("../b")).file("b/main.tf", ""), "nested counts");

    let mut keys =
        World::of("resource \"consul_key_prefix\" \"a\" {\n path_prefix = \"\"\n subkeys = { a = 1, b = 2 }\n}");
    keys.limits.keys = 1;
    assert_refused(keys, "keys");
}

#[test]
fn modules_that_nest_or_fan_out() {
    let tower = |levels: usize, calls: usize| {
        let calls =
            |next: &str| (0..calls).map(|n| format!("module \"m{n}\" {{ source = \"{next}\" }}\n")).collect::<String>();
        let top = World::of(&calls("./0")).file(&format!("{levels}/main.tf"), "");
        (0..levels).fold(top, |world, n| world.file(&format!("{n}/main.tf"), calls(&format!("../{}", n + 1))))
    };
    assert!(tower(31, 1).declare().is_ok());
    assert_refused(tower(32, 1), "depth");
    assert_refused(tower(30, 2), "fan-out");
}

#[test]
fn the_clock_stops_an_evaluation() {
    let mut world = world("try([for a in range(1000) : [for b in range(1000) : 1]], 1)");
    world.clock_readings = Some(5);
    assert!(world.errors()[0].detail.contains("KVPLAN_MAX_EVALUATION_SECONDS"));
}
