//! Where a Terraform configuration's modules and variables come from: `var_files`, computed sources, and git.

use std::sync::Arc;

use serde_json::{Value, json};

use super::gathering::variables;
use super::{LIMITS, declare_with, document};
use crate::config::terraform::{GitRevision, ModuleFetcher};
use crate::config::{Rehearsal, compile, is_equal_but_for_commits, resolve_modules, to_json};
use crate::model::{Code, Diagnostic, Document, FileSource, Files, Limits, Variables};

/// The files of each `URL@REF`. All are at this commit.
struct Repositories(Value, &'static str);

impl ModuleFetcher for Repositories {
    fn fetch(&self, revision: &GitRevision) -> Result<(String, Arc<dyn FileSource>), Diagnostic> {
        let name = format!("{}@{}", revision.url, revision.reference.as_deref().unwrap_or_default());
        let files = self.0[&name].as_object().ok_or_else(|| Diagnostic::error(Code::SourceFailed, "no such ref"))?;
        let files: Files =
            files.iter().map(|(path, text)| (path.clone(), text.as_str().unwrap().to_owned().into())).collect();
        Ok((self.1.to_owned(), Arc::new(files)))
    }
}

fn repositories() -> Repositories {
    let call =
        |source: &str| format!("module \"m\" {{ source = \"{source}\" }}\noutput \"x\" {{ value = module.m.x }}");
    let reads =
        "variable \"f\" { default = \"motd\" }\noutput \"x\" { value = file(\"${path.module}/../text/${var.f}\") }";
    let all = json!({
        "/outer@v1": {"a/main.tf": call("../b"), "b/main.tf": call("git::/inner//m?ref=v1"), "README.md": ""},
        "/inner@v1": {"m/main.tf": reads, "text/motd": "one"},
        "/inner@v2": {"m/main.tf": reads, "text/motd": "two"},
        "/round@v1": {"main.tf": call("git::/round?ref=v1")},
        "/escape@v1": {"m/main.tf": call("../..")},
    });
    Repositories(all, "c1")
}

fn terraform(files: Value) -> Document {
    document(json!({"format": "terraform", "files": files})).unwrap()
}

fn calling(source: &str, more: &str) -> Document {
    terraform(
        json!({"main.tf": format!("module \"m\" {{\n source = {source}\n}}\noutput \"x\" {{ value = module.m.x }}\n{more}")}),
    )
}

fn resolved(
    document: &Document,
    given: Value,
    fetcher: &Repositories,
    limits: &Limits,
) -> Result<Document, Vec<Diagnostic>> {
    let (variables, fallbacks) = (&variables(given), &Variables::new());
    resolve_modules(
        document,
        &Rehearsal { workspace: Some("test"), variables, fallbacks, limits, out_of_time: &|| false },
        fetcher,
    )
}

fn output(document: &Document, given: Value) -> String {
    match declare_with(document, &variables(given)) {
        Ok(declaration) => declaration.outputs["x"].json.clone(),
        Err(errors) => errors[0].to_string(),
    }
}

#[test]
fn var_files_rank_between_the_automatic_files_and_the_variables() {
    let declared: String = ["a", "b", "c", "d"].map(|name| format!("variable \"{name}\" {{}}\n")).concat();
    let files = json!({
        "app/main.tf": format!("{declared}output \"x\" {{ value = [var.a, var.b, var.c, var.d] }}"),
        "app/z.auto.tfvars": "a = 1\nb = 1\nc = 1\nd = 1",
        "envs/all.tfvars": "b = 2\nc = 2\nd = 2",
        "app/prod.tfvars.json": r#"{"c": 3, "d": 3}"#,
    });
    let with = |names: Value| {
        document(json!({"format": "terraform", "root": "app", "var_files": names, "files": files})).unwrap()
    };
    assert_eq!(output(&with(json!(["../envs/all.tfvars", "prod.tfvars.json"])), json!({"d": 4})), "[1,2,3,4]");
    assert!(output(&with(json!(["prod.tfvars.jsn"])), json!({})).contains("is not there. Did you mean"));
    assert!(output(&with(json!(["../../x"])), json!({})).contains("lies outside"));
}

#[test]
fn a_document_holds_its_modules_from_git_at_any_depth() {
    let upload = calling("\"git::/outer//a?ref=v1\"", "");
    assert_eq!(compile(&upload, LIMITS).unwrap().warnings()[0].code, Code::ModuleNotChecked);
    assert!(output(&upload, json!({})).contains("The source of module.m is not known"));

    let stored = resolved(&upload, json!({}), &repositories(), LIMITS).unwrap();
    assert_eq!(output(&stored, json!({})), r#""one""#);
    assert_eq!(compile(&stored, LIMITS).unwrap().as_terraform().unwrap().fetched_modules().len(), 2);
    assert!(!stored.files.keys().any(|path| path.ends_with("README.md")));

    // What is read back and uploaded again cannot bring modules of its own.
    let again = document(to_json(&stored)).unwrap();
    assert_eq!(again.files.len(), 1);
    assert!(resolved(&again, json!({}), &repositories(), LIMITS).unwrap() == stored);
    let moved = resolved(&upload, json!({}), &Repositories(repositories().0, "c2"), LIMITS).unwrap();
    assert!(moved != stored && is_equal_but_for_commits(&moved, &stored));

    for limits in [Limits { files: 4, ..*LIMITS }, Limits { body_bytes: 200, ..*LIMITS }] {
        assert_eq!(resolved(&upload, json!({}), &repositories(), &limits).err().unwrap()[0].code, Code::LimitExceeded);
    }
}

#[test]
fn a_bad_source_is_an_error_at_its_line() {
    for (source, place, words) in [
        ("\"git::/inner//m?ref=v9\"", "main.tf:2", "no such ref"),
        ("\"git::/inner//n?ref=v1\"", "main.tf:2", "no .tf files"),
        ("\"git::/inner//../m?ref=v1\"", "main.tf:2", "outside the module's repository"),
        ("\"git::/escape//m?ref=v1\"", "m/main.tf:1", "outside the module's repository"),
        ("\"git::/round?ref=v1\"", "/main.tf:1", "calls itself"),
        ("\"git::/inner?ref=--upload-pack=x\"", "main.tf:2", "may not start with -"),
        ("\"git::-u\"", "main.tf:2", "may not start with a dash"),
        ("\"hashicorp/consul/aws\"", "main.tf:2", "git::https://"),
        ("data.consul_keys.d.id", "main.tf:2", "cannot use data.consul_keys.d"),
        ("try(each.key, \"./m\")", "main.tf:2", "cannot use each"),
        ("var.secret", "main.tf:2", "may not be sensitive"),
        ("local.round", "main.tf:", "depends on itself"),
    ] {
        let more = "data \"consul_keys\" \"d\" {}\nlocals { round = local.round }\nvariable \"secret\" {\n default = \"./m\"\n sensitive = true\n}";
        let errors = resolved(&calling(source, more), json!({}), &repositories(), LIMITS).err().unwrap();
        let told = errors.iter().map(ToString::to_string).find(|told| told.contains(words));
        assert!(told.is_some_and(|told| told.contains(place)), "{source}: {errors:?}");
    }
}

#[test]
fn a_variable_that_chose_a_source_is_kept_with_the_modules() {
    let upload = calling(
        "\"${local.repository}?ref=${var.tag}\"",
        "variable \"tag\" {}\nlocals { repository = \"git::/inner//m\" }",
    );
    let unresolved = resolved(&upload, json!({}), &repositories(), LIMITS).unwrap();
    assert!(output(&unresolved, json!({})).contains("The variable \"tag\" has no value"));
    let first = resolved(&upload, json!({"tag": "v1"}), &repositories(), LIMITS).unwrap();
    assert_eq!(output(&first, json!({"tag": "v1"})), r#""one""#);
    assert!(output(&first, json!({"tag": "v2"})).contains("has changed since the modules were taken"));
    let second = resolved(&first, json!({"tag": "v2"}), &repositories(), LIMITS).unwrap();
    assert_eq!((output(&second, json!({"tag": "v2"})), second.files.len()), (r#""two""#.to_owned(), first.files.len()));
}

#[test]
fn a_variable_that_only_ignored_settings_use_needs_no_value() {
    let with = |more: &str| {
        let main = r#"
            variable "address" {}
            variable "token" {
              validation {
                condition     = var.token != var.address
                error_message = "No."
              }
            }
            variable "bucket" {}
            locals { url = "https://${var.address}" }
            provider "consul" { address = local.url }
            terraform {
              backend "s3" { bucket = var.bucket }
            }
            module "m" {
              source = "./m"
              token  = var.token
            }
            output "x" { value = 1 }
        "#;
        let module = "variable \"token\" {}\nresource \"consul_keys\" \"k\" { token = var.token }";
        output(&terraform(json!({"main.tf": format!("{main}{more}"), "m/main.tf": module})), json!({}))
    };
    assert_eq!(with(""), "1");
    assert!(with("output \"y\" { value = try(local.url, 1) }").contains("\"address\" has no value"));
    assert!(with("variable \"unused\" {}").contains("\"unused\" has no value"));
}
