//! The sources that kvplan learns of readers from.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::app::readers::follower::Answer;
use crate::domain::workspace::desired::Expected;
use crate::features::readers::json::{NewReaderSource, SourceKind};
use crate::features::readers::sources;
use crate::registry;
use crate::store::records::{NomadAccess, ReaderKind, ReaderSource, TemplateFiles};
use crate::ui::Result;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::forms::{Form, invalid};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, count, one_line};
use crate::ui::resources::{self, StoredSecret};
use crate::ui::visit::{Visit, address};

const KINDS: [(SourceKind, &str); 4] = [
    (SourceKind::Nomad, "Nomad"),
    (SourceKind::Traefik, "Traefik"),
    (SourceKind::Templates, "Templates"),
    (SourceKind::Declared, "Declared"),
];

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let page = registry::list::<ReaderSource>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let answers = sources::with_answers(&visit.app, page.items.clone()).await?;
    let edited = edited(visit).await?;
    let kind = kind(visit, edited.as_ref())?;
    let body = html! {
        (resources::heading("Readers", "Each plan says what it will do to the programs that these sources know of."))
        .with-side.wide.editing[edited.is_some()] {
            section {
                @if answers.is_empty() {
                    (parts::empty("No sources yet", html! { p { "Name your Nomad or your Traefik, or declare what a program needs." } }))
                } @else {
                    ul.card.rows { @for (source, answer) in &answers { (row(visit, source, answer)) } }
                }
                (visit.pager(&page))
            }
            (editor(visit, form.of("save"), kind, edited.as_ref()))
        }
    };
    Ok(Page::new("Readers", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    if form.action() == "delete" {
        registry::delete::<ReaderSource>(app, caller, form.get("target"), &Expected::Anything).await?;
    } else {
        caller.may_run_server()?;
        let old = edited(visit).await?;
        let input = input(visit, form, kind(visit, old.as_ref())?, old.as_ref())?;
        let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name);
        registry::put::<ReaderSource>(app, caller, name, input, &registry::unchanged(app, old.as_ref())).await?;
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<ReaderSource>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn kind(visit: &Visit, edited: Option<&ReaderSource>) -> Result<SourceKind> {
    Ok(edited.map(|old| SourceKind::of(&old.kind)).or(visit.query.parsed("kind")?).unwrap_or_default())
}

fn input(visit: &Visit, form: &Form, kind: SourceKind, old: Option<&ReaderSource>) -> Result<NewReaderSource> {
    let [token, client_key] = secrets(visit, old);
    let mut fields = fields(form, kind, old);
    if kind == SourceKind::Nomad {
        fields.extend([token.line(form, "ACL token"), client_key.area(form, "Client key")]);
    }
    let has_moved = fields[0].is_changed();
    let form = form.merged(&fields)?;
    let common = NewReaderSource {
        kind,
        cluster: form.owned("cluster"),
        datacenter: form.owned("datacenter"),
        ..NewReaderSource::default()
    };
    Ok(match kind {
        SourceKind::Nomad => NewReaderSource {
            address: form.owned("address"),
            token: token.read(&form, has_moved)?,
            namespaces: Some(form.lines("namespaces")),
            ca_cert: Some(form.text("ca_cert")),
            client_cert: Some(form.text("client_cert")),
            client_key: client_key.read(&form, has_moved)?,
            tls_server_name: form.owned("tls_server_name"),
            tls_verify: Some(form.has("tls_verify")),
            ..common
        },
        SourceKind::Traefik => NewReaderSource { root: form.owned("root"), api: Some(form.lines("api")), ..common },
        SourceKind::Templates => NewReaderSource {
            repository: form.owned("repository"),
            branch: form.owned("branch"),
            globs: Some(form.lines("globs")),
            env: Some(variables(&form)?),
            left_delimiter: form.owned("left_delimiter"),
            right_delimiter: form.owned("right_delimiter"),
            ..common
        },
        SourceKind::Declared => {
            NewReaderSource { needs: Some(form.lines("needs")), reads: Some(form.lines("reads")), ..common }
        }
    })
}

fn variables(form: &Form) -> Result<BTreeMap<String, String>> {
    let variable = |line: &String| {
        let (name, value) =
            line.split_once('=').ok_or_else(|| invalid("each line of the environment must be NAME=value"))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    form.lines("env").iter().map(variable).collect()
}

fn row(visit: &Visit, source: &ReaderSource, answer: &Answer) -> Markup {
    let place = match &source.kind {
        ReaderKind::Nomad(access) => access.address.clone(),
        ReaderKind::Traefik { root, .. } => format!("{root}/"),
        ReaderKind::Templates(files) => files.repository.clone().unwrap_or_default(),
        ReaderKind::Declared { needs, reads } => [&needs[..], reads].concat().join(" "),
    };
    html! {
        li.row {
            .grow {
                b { (source.name) } " " (parts::tag(Tone::Neutral, &SourceKind::of(&source.kind).to_string()))
                @if answer.problem.is_some() { " " (parts::tag(Tone::Bad, "does not answer")) }
                p.meta {
                    span { (count(answer.readers.len(), "known reader")) " on cluster " (source.cluster) }
                    @if let Some(datacenter) = &source.datacenter { span { (one_line(datacenter, 100)) } }
                    @if !place.is_empty() { code { (one_line(&place, 200)) } }
                }
                @if let Some(problem) = &answer.problem { p.hint.prose { (parts::prose(&parts::sentence(problem))) } }
            }
            (resources::edit_and_delete(visit, "source of readers", &source.name))
        }
    }
}

/// For Nomad, the address comes first.
fn fields<'a>(form: &'a Form, kind: SourceKind, old: Option<&ReaderSource>) -> Vec<Field<'a>> {
    let list = |name, label, stored: Option<&Vec<String>>| {
        form.area(name, label, 2).stored(stored.map(|lines| lines.join("\n")).unwrap_or_default())
    };
    let mut fields = match (kind, old.map(|old| &old.kind)) {
        (SourceKind::Nomad, Some(ReaderKind::Nomad(old))) => nomad_fields(form, Some(old)),
        (SourceKind::Nomad, _) => nomad_fields(form, None),
        (SourceKind::Templates, Some(ReaderKind::Templates(old))) => template_fields(form, old),
        (SourceKind::Templates, _) => template_fields(form, &TemplateFiles::default()),
        (SourceKind::Traefik, old) => {
            let (root, api) = if let Some(ReaderKind::Traefik { root, api }) = old {
                (&**root, Some(api))
            } else {
                ("traefik", None)
            };
            vec![
                form.line("root", "Root key").stored(root),
                list("api", "The API of each instance", api).hint("One address on each line."),
            ]
        }
        (SourceKind::Declared, old) => {
            let (needs, reads) = if let Some(ReaderKind::Declared { needs, reads }) = old {
                (Some(needs), Some(reads))
            } else {
                (None, None)
            };
            vec![
                list("needs", "Paths that it needs", needs)
                    .hint("One on each line. A plan that deletes one is stopped."),
                list("reads", "Other paths that it reads", reads).hint("One glob on each line, such as config/web/**."),
            ]
        }
    };
    fields.push(form.line("cluster", "Cluster").stored(old.map_or("", |old| &old.cluster)).placeholder("default"));
    let datacenter = old.and_then(|old| old.datacenter.clone()).unwrap_or_default();
    fields.push(form.line("datacenter", "Consul's datacenter").stored(datacenter).placeholder("The cluster's own"));
    fields
}

fn nomad_fields<'a>(form: &'a Form, old: Option<&NomadAccess>) -> Vec<Field<'a>> {
    let text = |field: fn(&NomadAccess) -> Option<&String>| old.and_then(field).cloned().unwrap_or_default();
    let address = form.line("address", "Address").stored(text(|old| Some(&old.address))).required();
    let namespaces = old.map(|old| old.namespaces.join("\n")).unwrap_or_default();
    vec![
        resources::secret_if_it_has_a_user(address.placeholder("https://nomad.example.com:4646"), form.get("address")),
        form.area("namespaces", "Namespaces", 2).stored(namespaces).placeholder("All that the token may list"),
        resources::pem(form, "ca_cert", "CA certificate, as PEM", text(|old| old.ca_cert.as_ref())),
        resources::pem(form, "client_cert", "Client certificate", text(|old| old.client_cert.as_ref())),
        form.line("tls_server_name", "Server name").stored(text(|old| old.tls_server_name.as_ref())),
        form.check("tls_verify", "Verify the server's certificate").stored(old.is_none_or(|old| old.tls_verify)),
    ]
}

fn template_fields<'a>(form: &'a Form, old: &TemplateFiles) -> Vec<Field<'a>> {
    let line =
        |name, label, stored: &Option<String>| form.line(name, label).stored(stored.as_deref().unwrap_or_default());
    let env = Vec::from_iter(old.env.iter().map(|(name, value)| format!("{name}={value}")));
    vec![
        line("repository", "Repository", &old.repository)
            .hint("Files that were given through the API stay while this is empty."),
        line("branch", "Branch", &old.branch).placeholder("main"),
        form.area("globs", "Files", 2).stored(old.globs.join("\n")).placeholder("**/*.ctmpl"),
        form.area("env", "Environment", 2)
            .stored(env.join("\n"))
            .hint("NAME=value on each line. Any other variable is unknown."),
        line("left_delimiter", "Left delimiter", &old.left_delimiter).placeholder("{{"),
        line("right_delimiter", "Right delimiter", &old.right_delimiter).placeholder("}}"),
    ]
}

fn secrets(visit: &Visit, old: Option<&ReaderSource>) -> [StoredSecret; 2] {
    let access = if let Some(ReaderKind::Nomad(access)) = old.map(|old| &old.kind) { Some(access) } else { None };
    [
        StoredSecret::new(visit, "token", "ACL token", access.and_then(|old| old.token.as_ref())),
        StoredSecret::new(visit, "client_key", "client key", access.and_then(|old| old.client_key.as_ref())),
    ]
}

fn editor(visit: &Visit, form: &Form, kind: SourceKind, old: Option<&ReaderSource>) -> Markup {
    let name = old.map(|old| &*old.name);
    let [token, key] = secrets(visit, old);
    html! {
        form.card.padded.stack id={ (resources::form_id(name)) "-" (kind) } method="post" {
            @if old.is_none() {
                nav.tabs aria-label="Kind" { @for (other, label) in KINDS {
                    a href=(address(&visit.path, [("kind", &*other.to_string())])) aria-current=[(other == kind).then_some("true")] { (label) }
                } }
            }
            (resources::naming(form, "source of readers", name))
            @for field in fields(form, kind, old) { (field) }
            @if kind == SourceKind::Nomad {
                (token.line(form, "ACL token")) (token.removal(form))
                (key.area(form, "Client key")) (key.removal(form))
            }
            button.primary #do-save name="do" value="save" { "Save" }
        }
    }
}
