//! Which files are picked for a Terraform configuration, and what the document knows of the rest.

use serde_json::{Value, json};

use super::{LIMITS, declare_with, document};
use crate::config::{Margin, Rehearsal, Selection, to_json};
use crate::model::{Code, Diagnostic, Document, Files, Variable, Variables};

pub fn gathered(
    fields: &Value,
    files: &[(&str, &str)],
    given: Value,
    margin: Margin,
) -> Result<Document, Vec<Diagnostic>> {
    let files: Files = files.iter().map(|(path, text)| ((*path).to_owned(), text.to_string().into())).collect();
    let rehearsal = Rehearsal {
        workspace: Some("test"),
        variables: &variables(given),
        fallbacks: &Variables::new(),
        limits: LIMITS,
        out_of_time: &|| false,
    };
    Selection::new(&fields.to_string(), LIMITS)?.gather(&files, None, &rehearsal, margin).document
}

pub fn variables(given: Value) -> Variables {
    let variable = |value: &Value| Variable { json: value.to_string(), sensitive: false };
    given.as_object().unwrap().iter().map(|(name, value)| (name.clone(), variable(value))).collect()
}

/// The document of a root module `prod` that has `more` in it, and whose variable `env` is "a".
fn picked(more: &str, margin: Margin) -> Document {
    let main = format!("variable \"env\" {{ default = \"a\" }}\n{more}");
    let files = [
        ("README.md", ""),
        ("broken/main.tf", "broken {"),
        ("data/a", "1"),
        ("data/b", "2"),
        ("data/outer.tftpl", "${file(\"../data/b\")}"),
        ("prod/main.tf", &main),
        ("prod/notes", ""),
        ("web/main.tf", "output \"motd\" { value = file(\"${path.module}/motd\") }"),
        ("web/motd", "hello"),
    ];
    gathered(&json!({"format": "terraform", "root": "prod"}), &files, json!({}), margin).unwrap()
}

fn output(value: &str) -> String {
    format!("output \"x\" {{ value = {value} }}\n")
}

fn others(document: &Document) -> String {
    document.files.keys().filter(|path| *path != "prod/main.tf").cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn only_the_files_that_are_read_are_picked() {
    for (value, files, answer) in [
        (r#"file("../data/a")"#, "data/a", r#""1""#),
        (r#"file("${path.module}/../data/${var.env}")"#, "data/a", r#""1""#),
        (r#"fileset("../data", "?")"#, "", r#"["a","b"]"#),
        (r#"[for f in fileset("..", "data/?") : file("../${f}")]"#, "data/a data/b", r#"["1","2"]"#),
        (r#"[fileexists("../data/${var.env}"), fileexists("../no/${var.env}")]"#, "", "[true,false]"),
        (r#"[can(fileexists("../data")), fileexists("nothing")]"#, "", "[false,false]"),
        (r#"try(file("../no/${var.env}"), "none")"#, "", r#""none""#),
        (r#"templatefile("../data/outer.tftpl", {})"#, "data/b data/outer.tftpl", r#""2""#),
        (r#"var.env == "a" ? "here" : file("/etc/motd")"#, "", r#""here""#),
    ] {
        let picked = picked(&output(value), Margin::None);
        assert_eq!(others(&picked), files, "{value}");
        assert_eq!(declare_with(&picked, &Variables::new()).unwrap().outputs["x"].json, answer, "{value}");
        assert!(document(to_json(&picked)).unwrap() == picked);
    }
    assert_eq!(others(&picked("module \"web\" { source = \"../web\" }", Margin::None)), "web/main.tf web/motd");
}

#[test]
fn a_margin_is_taken_where_a_path_may_change() {
    let computed = output(r#"file("../data/${var.env}")"#);
    assert_eq!(others(&picked(&computed, Margin::Folders)), "data/a data/b data/outer.tftpl prod/notes");

    let read = "data \"consul_keys\" \"d\" {}\n";
    let beside = output(r#"[data.consul_keys.d.id, file("../data/${var.env}")]"#);
    assert_eq!(others(&picked(&format!("{read}{beside}"), Margin::None)), "data/a");
    for unknown in [r#"try(file(data.consul_keys.d.id), "")"#, r#"file(substr(timestamp(), 0, 4))"#] {
        assert!(others(&picked(&format!("{read}{}", output(unknown)), Margin::None)).contains("README.md"));
    }
}

#[test]
fn a_file_that_was_not_sent_is_never_taken_for_absent() {
    let functions =
        "file filebase64 filemd5 filesha1 filesha256 filesha512 filebase64sha256 filebase64sha512 fileexists";
    let calls = functions.split(' ').map(|name| format!("{name}(PATH)"));
    let others = [
        "fileset(PATH, \"*\")",
        "fileset(\".\", PATH)",
        "templatefile(PATH, {})",
        "templatestring(\"$${file(p)}\", { p = PATH })",
    ];
    for call in calls.chain(others.map(str::to_owned)) {
        let call = call.replace("PATH", "\"../${var.env}\"");
        for value in [format!("try({call}, 1)"), format!("can({call})"), format!("can(false || {call} == 1)")] {
            let partial = picked(&output(&value), Margin::None);
            let whole = Document { fields: r#"{"root":"prod"}"#.to_owned(), ..partial.clone() };
            for (document, env) in [(&partial, "data/b"), (&whole, "../above"), (&whole, ".git/HEAD")] {
                let errors = declare_with(document, &variables(json!({"env": env}))).unwrap_err();
                assert_eq!(errors[0].code, Code::FileNotSent, "{value} of {env}");
            }
        }
    }
}
