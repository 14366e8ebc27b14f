//! No diagnostic shows a sensitive value, in its text or in its source line.

use super::World;
use crate::model::{Globs, Variable};

const SECRET: &str = "hunter2";
const DECLARED: &str = "variable \"s\" {\n  sensitive = true\n  default = \"hunter2\"\n}\n";

fn assert_hidden(mut world: World, what: &str) {
    let told = format!("{:?}", world.errors());
    assert!(!told.contains(SECRET), "{what}: {told}");
}

#[test]
fn a_failing_expression_does_not_quote_it() {
    for expression in [
        "tonumber(var.s)",
        "var.s + 1",
        "{ a = 1 }[var.s]",
        "tomap({ hunter = 1 })[var.s]",
        "lookup({}, var.s)",
        "file(var.s)",
        "regex(\"(${var.s}\", \"\")",
        "formatdate(var.s, timestamp())",
        "yamldecode(\"*${var.s}\")",
        "templatestring(\"$${${var.s}}\", {})",
        "{ for x in [var.s, var.s] : x => 1 }",
        "[for x in split(\",\", var.s) : tonumber(x)]",
        "[for k, v in { (var.s) = 1 } : {}[k]]",
        "{ (var.s) = 1 }.hunter",
        "tonumber(sensitive(\"hunter2\"))",
        "[nope, sensitive(\"hunter2\")]",
        "[,sensitive(\"hunter2\")]",
    ] {
        assert_hidden(World::of(&format!("{DECLARED}locals {{\n  a = {expression}\n}}\n")), expression);
    }
}

#[test]
fn the_line_that_spells_it_out_is_withheld() {
    let typed = "variable \"s\" {\n  sensitive = true\n  type = map(number)\n}\n";
    let validated = "variable \"s\" {\n sensitive = true\n validation {\n condition = false\n error_message = \"Not ${var.s}.\"\n }\n}\n";
    let cases = [
        World::of(&typed.replace("}\n", "  default = { a = \"hunter2\" }\n}\n")),
        World::of(typed).file("terraform.tfvars", "s = { hunter2 = \"hunter2\" }"),
        World::of(typed).file("terraform.tfvars", "s = hunter2"),
        World::of(typed).file("terraform.tfvars.json", r#"{"s": "hunter2",}"#),
        World::of(validated).file("terraform.tfvars", "s = \"hunter2\""),
        World::of("module \"m\" {\n source = \"./m\"\n s = \"hunter2\"\n}").file("m/main.tf", typed),
        World::of("locals {\n a = [\"hunter2\", local.nope]\n b = sensitive(local.a)\n}"),
        World::of("provider \"consul\" { token = \"hunter2\" }\nprovider \"consul\" { token = \"hunter2\" }"),
    ];
    cases.into_iter().enumerate().for_each(|(number, world)| assert_hidden(world, &number.to_string()));
}

#[test]
fn what_plans_show_cannot_be_sensitive() {
    for body in [
        "path_prefix = var.s",
        "path_prefix = \"\"\n datacenter = var.s",
        "path_prefix = \"\"\n subkeys = merge({ (var.s) = 1 }, {})",
        "path_prefix = \"\"\n subkeys = { for name in split(\",\", var.s) : name => 1 }",
        "path_prefix = \"\"\n subkey {\n path = var.s\n value = 1\n }",
        "path_prefix = \"\"\n subkey {\n path = 1\n value = 1\n flags = length(var.s)\n }",
    ] {
        assert_hidden(World::of(&format!("{DECLARED}resource \"consul_key_prefix\" \"a\" {{\n{body}\n}}")), body);
    }
    let commented =
        World::of(&format!("{DECLARED}resource \"consul_keys\" \"a\" {{ comment = var.s }}")).declare().unwrap();
    assert_eq!(commented.resources[0].comment, "(sensitive)");
}

#[test]
fn what_the_workspace_makes_sensitive_stays_so() {
    let main = r#"
        variable "given" {}
        resource "consul_key_prefix" "a" {
          path_prefix = "app/"
          subkeys     = { password = "p", plain = "q", given = var.given }
        }
        data "consul_key_prefix" "theirs" { path_prefix = "theirs/" }
        output "given" { value = var.given }
        output "password" { value = consul_key_prefix.a.subkeys.password }
        output "plain" { value = consul_key_prefix.a.subkeys.plain }
        output "theirs" { value = data.consul_key_prefix.theirs.subkeys }"#;
    let mut world = World::of(main).key("theirs/token", SECRET);
    world.variables.insert("given".to_owned(), Variable { json: "1".to_owned(), sensitive: true });
    world.rules.sensitive = Globs::new(["**/password"]).unwrap();
    let declaration = world.declare().unwrap();
    let shown: Vec<_> =
        declaration.outputs.iter().filter(|(_, output)| !output.sensitive).map(|(name, _)| name).collect();
    assert_eq!(shown, ["plain"]);
    assert!(declaration.resources[0].keys.iter().any(|key| &*key.path == "app/given" && key.sensitive));
}

#[test]
fn the_files_that_spell_out_a_secret_are_known() {
    let world = World::of("resource \"consul_key_prefix\" \"a\" {\n path_prefix = \"a/\"\n subkeys = { key = local.key, b = var.password }\n}")
        .file("locals.tf", "locals { key = \"k\" }")
        .file("variables.tf", "variable \"password\" { sensitive = true }\nvariable \"env\" { default = \"dev\" }")
        .file("prod.tfvars", "password = \"p\"")
        .file("terraform.tfvars", "env = \"prod\"");
    let configuration = world.load().unwrap();
    assert_eq!(configuration.secret_files(&Globs::default()), ["prod.tfvars"]);
    assert_eq!(configuration.secret_files(&Globs::new(["a/key"]).unwrap()), ["locals.tf", "prod.tfvars"]);
}
