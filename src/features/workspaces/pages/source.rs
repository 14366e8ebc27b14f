//! The fields that say where a workspace writes and where its configuration comes from.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::app::error::Error;
use crate::domain::access::team::Team;
use crate::domain::{Settings, Source};
use crate::http::problem::Problem;
use crate::model::Format;
use crate::registry;
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::parts::indent;
use crate::ui::visit::{Visit, largest_page};

const FORMATS: [(Format, &str); 4] = [
    (Format::Terraform, "Terraform"),
    (Format::Tree, "A folder of files"),
    (Format::Kv, "JSON keys and values"),
    (Format::ConsulExport, "A Consul export"),
];

type Members = BTreeMap<String, Box<RawValue>>;

pub(super) async fn cluster_field<'a>(visit: &Visit, form: &'a Form, settings: &Settings) -> Result<Field<'a>> {
    let names = match visit.caller.may_run_server() {
        Ok(()) => {
            registry::list::<crate::store::records::Cluster>(&visit.app, &visit.caller, &largest_page()?)
                .await?
                .map(|cluster| cluster.name)
                .items
        }
        Err(_) => choices(visit, |team| &team.clusters, (!visit.name.is_empty()).then_some(&settings.cluster)),
    };
    Ok(form.choice("cluster", "Cluster", names.iter().zip(&names)).stored(&settings.cluster))
}

/// An option that has no field of its own stays in the last one.
pub(super) async fn fields<'a>(visit: &Visit, form: &'a Form, source: Option<&Source>) -> Result<[Field<'a>; 9]> {
    let names = match visit.caller.may_run_server() {
        Ok(()) => {
            registry::list::<crate::store::records::Repository>(&visit.app, &visit.caller, &largest_page()?)
                .await?
                .map(|found| found.name)
                .items
        }
        Err(_) => choices(visit, |team| &team.repositories, source.map(|source| &source.repository)),
    };
    let repositories = [("", "None")].into_iter().chain(names.iter().map(|name| (name.as_str(), name.as_str())));
    let hint = if names.is_empty() { "An admin adds one under Repositories." } else { "" };
    let mut others: Members = source.and_then(|source| serde_json::from_str(&source.fields).ok()).unwrap_or_default();
    let [format, root, prefix] = ["format", "root", "prefix"].map(|name| take::<String>(&mut others, name));
    let [include, exclude] = ["include", "exclude"].map(|name| take::<Vec<String>>(&mut others, name).join("\n"));
    let expand: bool = take(&mut others, "expand");
    let others = serde_json::to_string(&others).ok().filter(|json| json != "{}").unwrap_or_default();
    let unnamed = (source.is_some() && format.is_empty()).then_some((String::new(), "Whichever the files are in"));
    let formats = unnamed.into_iter().chain(FORMATS.map(|(format, label)| (format.to_string(), label)));
    Ok([
        form.choice("repository", "Repository", repositories)
            .stored(source.map_or("", |source| &source.repository))
            .hint(hint),
        form.line("branch", "Branch").stored(source.map_or("main", |source| &source.branch)),
        form.choice("source_format", "Format", formats).stored(if source.is_some() { &format } else { "terraform" }),
        form.line("root", "Folder").stored(root).placeholder("The top of the repository"),
        form.line("source_prefix", "Prefix of the keys").stored(prefix).placeholder("web/"),
        form.check("expand", "Turn JSON, YAML, TOML and properties files into folders of keys").stored(expand),
        form.area("include", "Only these files", 2).stored(include).hint("One glob a line."),
        form.area("exclude", "Not these files", 2).stored(exclude).hint("One glob a line."),
        form.area("source_options", "Other options", 2)
            .stored(indent(&others))
            .hint("As a JSON object, such as {\"datacenter\": \"dc2\"}."),
    ])
}

pub(super) fn draw(
    [repository, branch, format, root, prefix, expand, include, exclude, others]: &[Field<'_>; 9],
) -> Markup {
    html! {
        .stack.source-fields {
            .pair { (repository) (branch) }
            .stack.if-source {
                .pair { (format) (root) }
                .if-prefixed { (prefix) }
                .stack.if-tree { (expand) .pair { (include) (exclude) } }
                (others)
            }
        }
    }
}

pub(super) fn read(form: &Form) -> Result<Option<Source>> {
    let Some(repository) = form.owned("repository") else { return Ok(None) };
    let unreadable = |error| Problem::from(Error::field("source_options", format!("must be a JSON object: {error}")));
    let mut members: Members =
        serde_json::from_str(form.given("source_options").unwrap_or("{}")).map_err(unreadable)?;
    let format = form.get("source_format");
    let (is_tree, has_prefix) = (matches!(format, "tree" | ""), matches!(format, "tree" | "consul_export" | ""));
    let list = |name| Some(form.lines(name)).filter(|lines| is_tree && !lines.is_empty());
    let given = [
        ("format", json!(form.given("source_format"))),
        ("root", json!(form.given("root"))),
        ("prefix", if has_prefix { json!(form.given("source_prefix")) } else { Value::Null }),
        ("expand", json!((is_tree && form.has("expand")).then_some(true))),
        ("include", json!(list("include"))),
        ("exclude", json!(list("exclude"))),
    ];
    for (name, value) in given.into_iter().filter(|(_, value)| *value != Value::Null) {
        members.insert(name.to_owned(), to_raw_value(&value).map_err(unreadable)?);
    }
    let branch = form.given("branch").unwrap_or("main").to_owned();
    let fields = serde_json::to_string(&members);
    Ok(Some(Source { repository, branch, fields: fields.map_err(unreadable)? }))
}

/// For someone who is no admin on `*`: what their teams have, and what the workspace has now.
fn choices(visit: &Visit, of: fn(&Team) -> &Vec<String>, current: Option<&String>) -> Vec<String> {
    let teams = visit.caller.teams.iter().filter(|team| visit.caller.is_admin_within(team));
    teams.flat_map(of).chain(current).cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

/// Takes an option out, unless its field could not tell it from one that is not given, as with an empty prefix.
fn take<T: serde::de::DeserializeOwned + Default + PartialEq>(members: &mut Members, name: &str) -> T {
    let value = members.get(name).and_then(|json| serde_json::from_str(json.get()).ok());
    value.filter(|value| *value != T::default()).inspect(|_| drop(members.remove(name))).unwrap_or_default()
}
