//! Plays the scenarios in `tests/cases/scenarios` through the API, against two real datacenters.
//!
//! A step's expectations are OpenTofu's, from `tests/cases/recorded`, overlaid with its own. `SCENARIO=kv/drift`
//! plays only those whose name starts so.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use serde_json::{Map, Value, json};

use crate::support::{Api, Consul, Postgres, Server, StandIn, Stored};

const WORKSPACE: &str = "/v1/workspaces/scenario";

/// Bytes and flags.
type Content = (Vec<u8>, u64);

/// A scenario names a key by its path, with `dc2::` in front outside the first datacenter.
type ByLabel<T> = BTreeMap<String, T>;

struct Datacenters(Consul, Consul);

/// What the server is given as its Consul.
enum Front {
    Agent,
    StandIn,
}

/// The stand-in only refuses more than the agent behind it, so what passes here passes without it.
#[tokio::test]
async fn every_suite_on_sqlite_behind_the_stand_in() {
    play_suites("", None, Front::StandIn).await;
}

#[tokio::test]
async fn the_kv_suite_on_postgres() {
    play_suites("kv/", Some(&Postgres::start().await), Front::Agent).await;
}

async fn play_suites(start: &str, postgres: Option<&Postgres>, front: Front) {
    let only = std::env::var("SCENARIO").unwrap_or_default();
    let mut scenarios = scenarios();
    assert!(scenarios.iter().any(|(name, ..)| name.starts_with(&only)), "no scenario starts with {only:?}");
    scenarios.retain(|(name, ..)| name.starts_with(start) && name.starts_with(&only));

    let (near, far) = Consul::start_two_datacenters().await;
    let consul = Datacenters(near, far);
    let stand_in = StandIn::start(&consul.0.address()).await;
    // Only an older Consul stores a name with an escaped space.
    let needs_older_consul = |scenario: &Value| scenario.to_string().contains("%20");
    if !consul.0.stores_any_name().await {
        scenarios.retain(|(_, scenario, _)| !needs_older_consul(scenario));
    }
    let mut failed = Vec::new();
    for (name, scenario, recorded) in &scenarios {
        let address = match front {
            Front::StandIn if !needs_older_consul(scenario) => stand_in.address(),
            _ => consul.0.address(),
        };
        let mut server = Server::configure(&address);
        if let Some(postgres) = postgres {
            server = server.on_postgres(&postgres.create_database().await);
        }
        let mut step = 0;
        let playing = async { play(&*server.run().await, &consul, scenario, recorded, &mut step).await };
        if AssertUnwindSafe(playing).catch_unwind().await.is_err() {
            eprintln!("FAILED: {name}, step {step}\n");
            failed.push(format!("{name}, step {step}"));
        }
    }
    assert!(failed.is_empty(), "{} of {} scenarios failed: {failed:#?}", failed.len(), scenarios.len());
}

/// Each scenario's full name, its steps, and its recording.
fn scenarios() -> Vec<(String, Value, Value)> {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut found = Vec::new();
    for file in std::fs::read_dir(cases.join("scenarios")).unwrap().map(|entry| entry.unwrap().path()) {
        let suite = file.file_stem().unwrap().to_str().unwrap();
        let tape = std::fs::read_to_string(cases.join(format!("recorded/{suite}.json")));
        let recorded: Value = tape.map(|text| serde_json::from_str(&text).unwrap()).unwrap_or_default();
        let table: Map<String, Value> = toml::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
        for (name, scenario) in table {
            found.push((format!("{suite}/{name}"), scenario, recorded[&name].clone()));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}

async fn play(api: &Api, consul: &Datacenters, scenario: &Value, recorded: &Value, step_number: &mut usize) {
    consul.0.wipe().await;
    consul.1.wipe().await;
    api.post("/v1/workspaces", json!({"name": "scenario"})).await.ok();
    let mut files = Map::new();
    for (position, step) in scenario["step"].as_array().unwrap().iter().enumerate() {
        *step_number = position + 1;
        files.retain(|name, _| !texts(&step["drop"]).contains(name));
        files.extend(members(&step["files"]));
        files.extend(step.get("tf").map(|text| ("main.tf".to_owned(), text.clone())));
        for (label, value) in members(&step["put"]) {
            consul.write(&label, content(&value)).await;
        }
        for label in texts(&step["remove"]) {
            consul.write(&label, None).await;
        }

        // A step that states its own keys or error overrules the recording.
        let own = members(&step["expect"]);
        let overrules = own.contains_key("keys") || own.contains_key("error");
        let mut expect = if overrules { Map::new() } else { members(&recorded[position]) };
        expect.extend(own);
        let terraform = (!files.is_empty()).then(|| json!({"format": "terraform", "files": files}));
        play_step(api, consul, step, step.get("config").cloned().or(terraform), &expect.into()).await;
    }
}

async fn play_step(api: &Api, consul: &Datacenters, step: &Value, config: Option<Value>, expect: &Value) {
    let before = consul.entries().await;
    let mut request = members(step);
    request.retain(|name, _| ["mode", "variables", "adopt"].contains(&name.as_str()));
    if let Some(settings) = step.get("settings") {
        api.patch(&format!("{WORKSPACE}/settings"), settings.clone()).await.ok();
    }
    if let Some(config) = config {
        let reply = api.put(&format!("{WORKSPACE}/config"), config).await;
        if reply.status == 422 {
            return check_refusal(&reply.json, expect);
        }
        reply.ok();
    }
    let plan = api.plan("scenario", request.clone().into()).await;
    assert_eq!(consul.entries().await, before, "planning wrote to Consul");
    if plan["status"] == "errored" {
        assert_ne!(expect["on_upload"], true, "the upload passed, and only the plan found the error");
        return check_refusal(&plan, expect);
    }
    assert!(!expects_error(expect), "accepted, but it must be refused ({})", expect["error"]);
    assert!(plan["status"] == "planned" || plan["status"] == "no_changes", "{plan}");

    let labelled = |change: Value| (label(text(&change["datacenter"]), text(&change["path"])), change);
    let changes: ByLabel<Value> = api.changes(&plan).await.into_iter().map(labelled).collect();
    check_plan(&plan, &changes, expect);
    if plan["status"] == "planned" {
        let applied = api.apply(&plan).await;
        assert_eq!(applied["status"], "applied", "{applied}");
    }
    let after = consul.entries().await;
    let live: ByLabel<_> = after.iter().map(|(label, stored)| (label.clone(), show(&held(stored)))).collect();
    let wanted = members(&expect["keys"]).into_iter().map(|(label, value)| (label, show(&content(&value).unwrap())));
    assert_eq!(live, wanted.collect(), "the keys in Consul");
    check_apply_matches_plan(&changes, &before, &after);
    check_state(api, &plan, expect).await;
    if expect["settles"] != false {
        let second = api.plan("scenario", request.into()).await;
        assert_eq!(second["status"], "no_changes", "a second plan: {second}");
    }
}

fn expects_error(expect: &Value) -> bool {
    expect["error"] == true || expect["error"].is_string()
}

fn check_refusal(refusal: &Value, expect: &Value) {
    assert!(expects_error(expect), "refused: {refusal}");
    let errors: Vec<&Value> = diagnostics(refusal, "error").collect();
    let shown = json!(errors).to_string();
    assert!(!errors.is_empty(), "refused without an error diagnostic: {refusal}");
    if let Some(code) = expect.get("code") {
        assert!(errors.iter().any(|error| error["code"] == *code), "no error has the code {code}: {shown}");
    }
    for word in texts(&expect["names"]) {
        assert!(shown.contains(&word), "no error names {word}: {shown}");
    }
    if let Some(wanted) = expect["at"].as_str() {
        let place = |error: &&Value| format!("{}:{}", error["file"].as_str().unwrap_or_default(), error["line"]);
        assert!(errors.iter().any(|error| place(error) == wanted), "no error is at {wanted}: {shown}");
    }
}

fn check_plan(plan: &Value, changes: &ByLabel<Value>, expect: &Value) {
    if let Some(wanted) = expect.get("actions") {
        let actions: Value = changes.iter().map(|(label, change)| (label, change["action"].clone())).collect();
        assert_eq!(actions, *wanted, "the planned actions");
    }
    for mark in ["drift", "whitespace_only", "sensitive"].into_iter().filter(|mark| expect.get(mark).is_some()) {
        let marked = changes.iter().filter(|(_, change)| change[mark] == true).map(|(label, _)| label.clone());
        assert_eq!(marked.collect::<BTreeSet<_>>(), texts(&expect[mark]), "the changes marked {mark}");
    }
    if let Some(code) = expect.get("warning") {
        assert!(diagnostics(plan, "warning").any(|warning| warning["code"] == *code), "no warning {code}: {plan}");
    }
    for secret in texts(&expect["hidden"]) {
        assert!(!json!([plan, changes]).to_string().contains(&secret), "the plan shows the secret {secret}");
    }
}

/// The apply wrote what the plan showed, and touched nothing else.
fn check_apply_matches_plan(changes: &ByLabel<Value>, before: &ByLabel<Stored>, after: &ByLabel<Stored>) {
    for label in before.keys().chain(after.keys()).chain(changes.keys()) {
        let (old, new) = (before.get(label).map(held), after.get(label).map(held));
        let is_write = |change: &&Value| ["create", "update", "delete"].contains(&text(&change["action"]));
        let Some(change) = changes.get(label).filter(is_write) else {
            assert_eq!(before.get(label), after.get(label), "{label} was written, unplanned");
            continue;
        };
        let done = match (&old, &new) {
            _ if old == new => "nothing",
            (None, _) => "create",
            (_, None) => "delete",
            _ => "update",
        };
        assert_eq!(change["action"], done, "what was planned for {label}, against what was done");
        if change["sensitive"] != true {
            assert_eq!((content(&change["before"]), content(&change["after"])), (old, new), "the sides of {label}");
        }
    }
}

async fn check_state(api: &Api, plan: &Value, expect: &Value) {
    let stored = members(&api.get(&format!("{WORKSPACE}/outputs?reveal=true")).await.ok());
    let outputs: Value = stored.iter().map(|(name, output)| (name, output["value"].clone())).collect();
    if let Some(wanted) = expect.get("outputs") {
        assert_eq!(outputs, *wanted, "the outputs");
    }
    for (name, output) in members(&plan["outputs"]).iter().filter(|(_, output)| output["sensitive"] != true) {
        assert_eq!(output["after"], outputs[name], "the planned output {name}");
    }
    if let Some(wanted) = expect.get("resources") {
        let resources = api.items(&format!("{WORKSPACE}/state/resources")).await;
        let mut addresses: Vec<&str> = resources.iter().map(|resource| text(&resource["address"])).collect();
        addresses.sort_unstable();
        assert_eq!(addresses, Vec::from_iter(&texts(wanted)), "the resources in the state");
    }
}

impl Datacenters {
    async fn entries(&self) -> ByLabel<Stored> {
        let mut all = ByLabel::new();
        for consul in [&self.0, &self.1] {
            all.extend(
                consul.entries().await.into_iter().map(|(path, stored)| (label(&consul.datacenter, &path), stored)),
            );
        }
        all
    }

    async fn write(&self, label: &str, content: Option<Content>) {
        let (consul, path) = label.strip_prefix("dc2::").map_or((&self.0, label), |path| (&self.1, path));
        consul.write([(path, content.as_ref().map(|(bytes, flags)| (bytes.as_slice(), *flags)))]).await;
    }
}

fn label(datacenter: &str, path: &str) -> String {
    if datacenter == "dc1" { path.to_owned() } else { format!("{datacenter}::{path}") }
}

/// Reads a plain string, or an object with `value` or `base64`, and `flags`.
fn content(value: &Value) -> Option<Content> {
    let bytes = match value["base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => value.as_str().or(value["value"].as_str())?.into(),
    };
    Some((bytes, value["flags"].as_u64().unwrap_or(0)))
}

fn held(stored: &Stored) -> Content {
    (stored.bytes.clone(), stored.flags)
}

fn show((bytes, flags): &Content) -> (String, u64) {
    (bytes.escape_ascii().to_string(), *flags)
}

fn diagnostics<'a>(holder: &'a Value, severity: &'a str) -> impl Iterator<Item = &'a Value> {
    holder["diagnostics"].as_array().into_iter().flatten().filter(move |found| found["severity"] == severity)
}

fn members(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

fn texts(value: &Value) -> BTreeSet<String> {
    value.as_array().into_iter().flatten().map(|item| text(item).to_owned()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
