//! What a user is told about a mistake.

use super::World;
use crate::model::{Code, Variable};

#[test]
fn all_mistakes_come_at_once_with_place_and_suggestion() {
    let main = r#"variable "region" {}
locals {
  é = "é${var.regoin}"
  b = lenght([])
}
resource "aws_instance" "a" {}
data "vault_secret" "b" {}
resourse "consul_keys" "c" {}
output "o" { value = [aws_instance.a.id, data.vault_secret.b.id] }
"#;
    let errors = World::of(main).errors();
    let told: Vec<String> = errors.iter().map(ToString::to_string).collect();
    let advice =
        "is not supported. kvplan manages Consul KV only. Keep this in Terraform, and pass its values as variables.";
    let wanted = [
        r#"main.tf:3:11: There is no variable "regoin" in this module. Did you mean "region"?"#,
        r#"main.tf:4:7: The function lenght does not exist. Did you mean "length"?"#,
        &format!("main.tf:6:1: The resource block aws_instance.a {advice}"),
        &format!("main.tf:7:1: The data block vault_secret.b {advice}"),
        r#"main.tf:8:1: There is no block "resourse". Did you mean "resource"?"#,
    ];
    assert_eq!(told, wanted);
    assert_eq!(errors[1].place.as_ref().unwrap().source_line.as_deref(), Some("  b = lenght([])"));
}

#[test]
fn parsing_goes_on_after_a_broken_block() {
    let errors = World::of("locals {\n  a = [\n}\nlocals {\n  b = 'x'\n}\noutput \"o\" { value = local.a }\n").errors();
    assert_eq!(errors.iter().map(|error| error.place.as_ref().unwrap().line).collect::<Vec<_>>(), [3, 5]);
}

#[test]
fn the_number_of_diagnostics_is_bounded() {
    let locals: String = (0..5000).map(|n| format!("a{n} = local.nope{n}\n")).collect();
    assert_eq!(World::of(&format!("locals {{\n{locals}}}")).errors().len(), 201);
}

#[test]
fn a_read_stays_inside_what_is_allowed() {
    for (prefix, code) in
        [("other/", Code::PathNotAllowed), ("", Code::PathNotAllowed), ("app/../x", Code::InvalidPath)]
    {
        let mut world = World::of(&format!("data \"consul_key_prefix\" \"a\" {{ path_prefix = \"{prefix}\" }}"));
        world.rules.allowed_prefixes = Some(vec!["app/".to_owned()]);
        assert_eq!((world.codes(), world.consul.fetches), (vec![code], 0), "{prefix}");
    }
    let everything = "data \"consul_key_prefix\" \"a\" { path_prefix = \"\" }\noutput \"x\" { value = data.consul_key_prefix.a.subkeys }";
    let declaration = World::of(everything).key("_kvplan/marker", "1").key("a", "2").declare().unwrap();
    assert_eq!(declaration.outputs["x"].json, r#"{"a":"2"}"#);
}

#[test]
fn text_for_a_collection_is_an_expression_and_a_stray_variable_warns() {
    let mut world = World::of("variable \"tags\" { type = list(string) }\noutput \"x\" { value = var.tags }");
    for name in ["tags", "tag"] {
        world.variables.insert(name.to_owned(), Variable { json: r#""[\"a\", 1]""#.to_owned(), sensitive: false });
    }
    let declaration = world.declare().unwrap();
    assert_eq!(declaration.outputs["x"].json, r#"["a","1"]"#);
    assert_eq!(
        (declaration.warnings[0].code, &*declaration.warnings[0].detail),
        (Code::UnusedVariable, r#"Did you mean "tags"?"#)
    );
}

#[test]
fn a_read_passes_over_a_leading_slash() {
    let main = r#"data "consul_keys" "a" {
      key {
        name = "host"
        path = "/db/host"
      }
    }
    output "x" { value = data.consul_keys.a.var.host }"#;
    let mut world = World::of(main).key("db/host", "a");
    assert_eq!(world.declare().unwrap().outputs["x"].json, r#""a""#);
    world.rules.allowed_prefixes = Some(vec!["app/".to_owned()]);
    assert_eq!(world.codes(), [Code::PathNotAllowed]);
}

#[test]
fn a_name_taken_from_the_folder_on_disk_is_refused() {
    let output = |value: &str| World::of(&format!("output \"x\" {{ value = {value} }}"));
    for name in ["basename(path.cwd)", "basename(dirname(abspath(path.root)))", "split(\"/\", path.cwd)"] {
        assert_eq!(output(name).codes(), [Code::Unsupported], "{name}");
    }
    for (value, warnings) in [("fileexists(\"${path.cwd}/a\")", 1), ("basename(path.module)", 0)] {
        assert_eq!(output(value).load().unwrap().warnings().len(), warnings, "{value}");
    }
}

#[test]
fn providers_that_only_their_address_tells_apart_are_refused() {
    for (first, second, is_refused) in [
        ("address = \"eu\"", "address = \"us\"", true),
        ("", "address = var.a", true),
        ("", "for_each = toset([\"eu\"])\naddress = each.key", true),
        ("address = \"eu\"", "address = \"us\"\ndatacenter = \"us\"", false),
        ("address = var.a", "address = var.a\nnamespace = \"team\"", false),
    ] {
        let main = format!(
            "variable \"a\" {{}}\nprovider \"consul\" {{\n{first}\n}}\nprovider \"consul\" {{\nalias = \"b\"\n{second}\n}}"
        );
        let errors = World::of(&main).load().err().unwrap_or_default();
        assert_eq!(errors.iter().any(|error| error.summary.contains("Only the address")), is_refused, "{main}");
    }
}

#[test]
fn file_names_end_in_any_letter_case() {
    let mut world = World::of("variable \"port\" {}")
        .file("Outputs.TF", "output \"a\" { value = var.port }")
        .file("more.Tf.JSON", r#"{"output": {"b": {"value": 2}}}"#)
        .file("Terraform.TFVARS", "port = 1");
    let outputs = world.declare().unwrap().outputs;
    assert_eq!(outputs.values().map(|output| &*output.json).collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn bare_carriage_returns_are_refused_by_name() {
    for (name, text) in [
        ("more.tf", "# keys\routput \"a\" { value = 1 }\r"),
        ("more.tf", "locals {}\n// keys\routput \"a\" { value = 1 }"),
        ("more.tf", "locals {\ra = 1\r}"),
        ("terraform.tfvars", "# port\rport = 1\r"),
    ] {
        let errors = World::of("").file(name, text).errors();
        assert!(errors[0].summary.contains("bare carriage return"), "{errors:?}");
    }
    assert!(World::of("# converted twice\r\r\nlocals {}\r\n").declare().is_ok());
}

#[test]
fn a_source_file_reads_the_same_however_it_was_saved() {
    let windows = "\u{feff}output \"x\" {\r\n  value = \"é\"\r\n}\r\n";
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &wide] {
        assert_eq!(World::default().file("main.tf", bytes).declare().unwrap().outputs["x"].json, r#""é""#);
    }
}
