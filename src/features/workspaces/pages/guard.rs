//! The settings that guard an apply: what goes before it, and what is watched after it.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::app::error::Error;
use crate::domain::promotion::after::is_glob;
use crate::domain::verification::canary::{Canary, StepSize};
use crate::domain::verification::verify::{Probe, Query, Verify};
use crate::domain::{Permission, Secret, Settings, SettingsPatch};
use crate::http::problem::Problem;
use crate::model::{OnFailure, split_names};
use crate::ui::forms::field::Field;
use crate::ui::forms::{Form, invalid};
use crate::ui::visit::Visit;
use crate::ui::workspace_names::WorkspaceNames;
use crate::ui::{Result, parts};

const KEPT: &str = "Kept, if there is one";
/// Sets a line's `alive` query apart from its `query`. PromQL has no semicolons.
const ALIVE: &str = "; alive ";

pub(super) async fn show(visit: &Visit, form: &Form, settings: &Settings) -> Result<Markup> {
    let allowed = visit.caller.may(Permission::Administer, &visit.name);
    let [after, services, queries, http, readers, jobs, steps, deadline, seconds, grace, tolerance, on_failure] =
        fields(form, settings);
    let others = WorkspaceNames::load(visit).await?.without(&visit.name);
    Ok(html! {
        form #guard .card.padded.stack method="post" {
            (parts::once())
            fieldset.stack disabled[allowed.is_err()] {
                .pair { div { (after) (others.show(&settings.after)) } (services) }
                (queries)
                details {
                    summary { "Prometheus credentials" }
                    .pair { @for field in credential_fields(visit, form, settings) { (field) } }
                }
                (http)
                (readers)
                .pair { (jobs) (steps) (deadline) }
                .pair { (seconds) (grace) (tolerance) (on_failure) }
                (form.question())
            }
            (parts::action("guard", "Save", "", allowed))
        }
    })
}

pub(super) async fn patch(visit: &Visit, sent: &Form, now: &Settings) -> Result<SettingsPatch> {
    let fields = fields(sent, now);
    let [_, _, _, _, _, _, how_to_watch @ ..] = &fields;
    let says_how_to_watch = how_to_watch.iter().any(Field::is_changed);
    let form = sent.merged(&Vec::from_iter(fields.into_iter().chain(credential_fields(visit, sent, now))))?;
    let credentials = credentials(&form)?;
    let query = |line: String| {
        let (url, queries) = line.split_once(' ').ok_or_else(|| {
            Problem::from(Error::in_field("prometheus", "each line is an address, a space and a query"))
        })?;
        let (query, alive) = match queries.rsplit_once(ALIVE) {
            Some((query, alive)) => (query, Some(alive.trim().to_owned())),
            None => (queries, None),
        };
        Ok(Query { url: url.to_owned(), query: query.trim().to_owned(), alive, ..credentials.clone() })
    };
    let seconds = form.parsed("seconds")?.unwrap_or(Verify::DEFAULT_SECONDS);
    let canary = canary(&form)?;
    let verify = Verify {
        services: form.lines("services"),
        prometheus: form.lines("prometheus").into_iter().map(query).collect::<Result<_>>()?,
        seconds,
        grace_seconds: form.parsed("grace_seconds")?.unwrap_or(Verify::default_grace_seconds(seconds)),
        tolerance: form.parsed("tolerance")?.unwrap_or_default(),
        on_failure: form.parsed("on_failure")?.unwrap_or_default(),
        http: form.lines("http").iter().map(|line| probe(line)).collect::<Result<_>>()?,
        readers: form.has("readers") || canary.is_some(),
        canary,
        deadline_seconds: form.parsed("deadline_seconds")?,
    };
    if credentials.has_credentials() && verify.prometheus.windows(2).any(|pair| pair[0].url != pair[1].url) {
        return Err(invalid(
            "the Prometheus credentials would go to several addresses; set each one's through the API",
        ));
    }
    if credentials.has_credentials() && verify.prometheus.is_empty() {
        return Err(Error::field("prometheus", "is empty, so the credentials would be for nothing").into());
    }
    let watches = verify.watches_something();
    if says_how_to_watch && !watches {
        let problem = "is empty, and so are the queries. Name one, since otherwise nothing is watched or reverted";
        return Err(Error::field("services", problem).into());
    }
    let after = split_names(form.get("after"));
    // The service refuses a plain name that no workspace has.
    let globs = Vec::from_iter(after.iter().filter(|entry| is_glob(entry)).cloned());
    WorkspaceNames::load(visit).await?.without(&visit.name).ask_if_unmatched(sent, &globs, &now.after)?;
    Ok(SettingsPatch { verify: Some(watches.then_some(verify)), after: Some(after), ..SettingsPatch::default() })
}

/// A line is an address, then perhaps a status, and then perhaps a text.
fn probe(line: &str) -> Result<Probe> {
    let mut parts = line.splitn(3, ' ');
    let url = parts.next().unwrap_or_default().to_owned();
    let status = parts.next().map_or(Ok(Probe::DEFAULT_STATUS), str::parse);
    let status =
        status.map_err(|_| Error::in_field("http", "after an address and a space comes a status, such as 200"))?;
    Ok(Probe { url, status, contains: parts.next().map(str::to_owned) })
}

fn canary(form: &Form) -> Result<Option<Canary>> {
    let jobs = split_names(form.get("jobs"));
    let steps = form.get("steps").split(',').filter(|step| !step.trim().is_empty()).map(str::parse);
    let steps: std::result::Result<Vec<StepSize>, String> = steps.collect();
    let steps = steps.map_err(|problem| Error::in_field("steps", problem))?;
    let steps = if steps.is_empty() { Canary::DEFAULT_STEPS.into() } else { steps };
    Ok((!jobs.is_empty()).then_some(Canary { jobs, steps }))
}

fn credential_fields<'a>(visit: &Visit, form: &'a Form, settings: &Settings) -> [Field<'a>; 4] {
    let queries = settings.verify.iter().flat_map(|verify| &verify.prometheus).filter(|query| query.has_credentials());
    let stored = Vec::from_iter(queries.map(|query| (&query.token, &query.username, &query.password, &query.headers)));
    let fields = [
        form.input("password", "prometheus_token", "Prometheus token"),
        form.area("prometheus_headers", "Prometheus headers", 1).hint("NAME: VALUE, one a line."),
        form.line("prometheus_username", "Prometheus user"),
        form.input("password", "prometheus_password", "Prometheus password"),
    ];
    fields.map(|field| field.secret().placeholder(KEPT).typed_over(visit.fingerprint("prometheus", &stored)))
}

/// A query that holds nothing but the credentials that were typed.
fn credentials(form: &Form) -> Result<Query> {
    let header = |line: &String| {
        let (name, value) = line
            .split_once(':')
            .ok_or_else(|| Problem::from(Error::in_field("prometheus_headers", "each line is NAME: VALUE")))?;
        Ok((name.trim().to_owned(), Secret::new(value.trim())))
    };
    let headers: BTreeMap<String, Secret> =
        form.lines("prometheus_headers").iter().map(header).collect::<Result<_>>()?;
    Ok(Query {
        token: form.given("prometheus_token").map(Secret::new),
        username: form.given("prometheus_username").map(Secret::new),
        password: form.given("prometheus_password").map(Secret::new),
        headers: (!headers.is_empty()).then_some(headers),
        ..Query::default()
    })
}

fn fields<'a>(form: &'a Form, settings: &Settings) -> [Field<'a>; 12] {
    let verify = settings.verify.as_ref();
    let number = |name, label, field: fn(&Verify) -> u32, default| {
        form.input("number", name, label).stored(verify.map_or(default, field))
    };
    let queries = verify.iter().flat_map(|verify| &verify.prometheus).map(|query| {
        let alive = query.alive.as_ref().map(|alive| format!("{ALIVE}{alive}")).unwrap_or_default();
        format!("{} {}{alive}", query.url, query.query).replace('\n', " ")
    });
    let probes = verify.iter().flat_map(|verify| &verify.http).map(|Probe { url, status, contains }| {
        format!("{url} {status} {}", contains.as_deref().unwrap_or_default()).trim_end().to_owned()
    });
    let steps = verify.iter().flat_map(|verify| &verify.canary).flat_map(|canary| &canary.steps);
    let deadline = verify.and_then(|verify| verify.deadline_seconds);
    let own_grace = verify.filter(|verify| verify.grace_seconds != Verify::default_grace_seconds(verify.seconds));
    let outcomes = [(OnFailure::Report, "Report it"), (OnFailure::Revert, "Revert the apply")];
    [
        form.area("after", "Goes after", 2)
            .stored(settings.after.join("\n"))
            .hint("Names or globs of workspaces."),
        (form
            .area("services", "Services to watch", 2)
            .stored(verify.map(|verify| verify.services.join("\n")).unwrap_or_default()))
        .hint("Consul services, one a line."),
        (form.area("prometheus", "Prometheus queries", 2).stored(Vec::from_iter(queries).join("\n")))
            .hint("On each line an address, a space, and a query that is empty while all is well. After “; alive”, a query that must return a series."),
        form.area("http", "Addresses to watch", 2)
            .stored(Vec::from_iter(probes).join("\n"))
            .hint("On each line an address. After a space, the status to expect, and after another, a text that the body must hold."),
        form.check("readers", "Wait until each affected reader has the change")
            .stored(verify.is_some_and(Verify::follows_readers)),
        form.area("jobs", "Jobs to step through", 1)
            .stored(verify.map(|verify| verify.canary_jobs().join("\n")).unwrap_or_default())
            .hint("Nomad jobs, whose allocations kvplan then replaces in steps."),
        form.line("steps", "Steps")
            .stored(Vec::from_iter(steps.map(StepSize::to_string)).join(", "))
            .placeholder("1, 50%")
            .hint("The rest follow in a last step."),
        form.input("number", "deadline_seconds", "Seconds that a reader has to take the change")
            .stored(deadline.map(|seconds| seconds.to_string()).unwrap_or_default())
            .placeholder("As long as the watch, and at least 30"),
        number("seconds", "Seconds to watch", |verify| verify.seconds, Verify::DEFAULT_SECONDS),
        form.input("number", "grace_seconds", "Seconds that an instance may be down")
            .stored(own_grace.map(|verify| verify.grace_seconds.to_string()).unwrap_or_default())
            .placeholder("A quarter of the time"),
        number("tolerance", "Instances that may be lost", |verify| verify.tolerance, 0),
        form.choice("on_failure", "When it fails", outcomes)
            .stored(verify.map(|verify| verify.on_failure).unwrap_or_default()),
    ]
}
