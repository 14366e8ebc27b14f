//! Writes a small database with each kind of record, and what the server answered from it.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Map, Value, json};

use super::configure;
use crate::support::{
    APP, Action, Api, BATCH, Consul, Fault, Gate, Postgres, Proxy, Repository, Seen, Server, eventually, program,
};

const MAIN_TF: &str = r#"
variable "port" { type = number }
variable "password" { sensitive = true }
data "consul_keys" "shared" {
  key {
    name = "region"
    path = "shared/region"
  }
}
resource "consul_key_prefix" "app" {
  path_prefix = "app/"
  subkeys     = { port = var.port, password = var.password, region = data.consul_keys.shared.var.region }
}
output "port" { value = var.port }
output "password" {
  value     = var.password
  sensitive = true
}
"#;

pub async fn record(folder: &Path, postgres: Option<&Postgres>) {
    assert!(!folder.exists(), "a release's files never change");
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let url = match postgres {
        Some(postgres) => Some(postgres.create_database().await),
        None => None,
    };
    let mut server = configure(&proxy.address(), url.as_deref()).run().await;

    let token = administer(&server, &consul).await;
    let waiting = make_history(&server, &consul).await;
    let rollout = make_fleet(&server).await;
    make_organisation(&server).await;
    let answers = answers(&server, &waiting, &rollout).await;
    let interrupted = interrupt(&mut server, &proxy).await;

    let text = |bytes| String::from_utf8(bytes).unwrap();
    let in_consul: Value =
        consul.entries_under("").await.into_iter().map(|(path, stored)| (path, text(stored.bytes))).collect();
    let mut keys_after = consul.keys().await;
    keys_after["app/port"] = json!("3");
    keys_after.as_object_mut().unwrap().extend(midway_keys());
    let expected = json!({
        "answers": answers, "consul": in_consul, "token": token, "keys_after": keys_after,
        "waiting": {"id": waiting["id"]}, "interrupted": {"id": interrupted["id"]},
    });
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("expected.json"), expected.to_string() + "\n").unwrap();
    let mut packed = GzEncoder::new(fs::File::create(folder.join("database.gz")).unwrap(), Compression::best());
    packed.write_all(&dump(&server, url.as_deref())).unwrap();
    packed.finish().unwrap();
}

/// A cluster, a repository, a frozen workspace that came from it, and a token, which is returned.
async fn administer(api: &Api, consul: &Consul) -> Value {
    api.put("/v1/clusters/spare", json!({"address": consul.address(), "token": "a-consul-token"})).await.ok();
    let origin = Repository::init();
    origin.commit("Add a key", &[("key", "from git")]);
    let repository =
        json!({"url": origin.url(), "forge": "gitea", "webhook_secret": "a-webhook-secret", "poll_seconds": 0});
    api.put("/v1/repositories/origin", repository).await.ok();
    let source = json!({"repository": "origin", "branch": "main", "format": "tree", "prefix": "git/"});
    let settings = json!({"source": source, "required_approvals": 0, "auto_apply": "always"});
    api.post("/v1/workspaces", json!({"name": "git", "settings": settings})).await.ok();
    let is = async |status: &str| (api.get("/v1/workspaces/git").await.json["sync_status"] == status).then_some(());
    eventually("the commit to be applied", async || consul.keys().await.get("git/key").map(drop)).await;
    eventually("the apply to end", async || is("in_sync").await).await;
    consul.put("git/key", "by hand").await;
    eventually("the drift to be noticed", async || is("drifted").await).await;
    api.put("/v1/workspaces/git/lock", json!({"reason": "Kept for ever"})).await.ok();
    let notifications =
        json!([{"url": "https://hooks.invalid/never", "secret": "a-signing-secret", "events": ["plan.failed"]}]);
    api.patch("/v1/workspaces/git/settings", json!({"notifications": notifications})).await.ok();

    let grants = json!([{"role": "approver", "workspaces": "a*"}]);
    let token = json!({"subject": "reviewer", "grants": grants, "expires_at": "2999-01-01T00:00:00Z"});
    api.post("/v1/tokens", token).await.ok()["token"].clone()
}

/// Plans that are errored, applied and rejected, and one that waits, which is returned.
async fn make_history(api: &Api, consul: &Consul) -> Value {
    consul.put("shared/region", "north").await;
    api.workspace("app", json!({"format": "terraform", "files": {"main.tf": MAIN_TF}})).await;
    api.patch(&format!("{APP}/settings"), json!({"ignore": ["app/run/**"]})).await.ok();
    assert_eq!(api.plan("app", json!({})).await["status"], "errored");
    api.put(&format!("{APP}/variables/password"), json!({"value": "hunter2", "sensitive": true})).await.ok();
    for port in 1..=3 {
        api.put(&format!("{APP}/variables/port"), json!({"value": port})).await.ok();
        if port < 3 {
            api.converge("app").await;
        }
    }
    api.act(&api.plan("app", json!({})).await, "reject").await.ok();
    api.plan("app", json!({"comment": "Waiting for a later version"})).await
}

/// A group, an issuer, a policy, a variable set, an override, a verified apply and a waiting rollout, which is returned.
async fn make_fleet(api: &Api) -> Value {
    let grants = json!([{"role": "viewer", "workspaces": "fleet-*"}]);
    api.put("/v1/groups/dba", json!({"grants": grants})).await.ok();
    let trusts = json!([{"claims": {"repository": "acme/infra"}, "grants": grants}]);
    api.put("/v1/issuers/ci", json!({"issuer": "https://ci.invalid", "audience": "kvplan", "trusts": trusts}))
        .await
        .ok();
    let policy = json!({
        "workspaces": ["fleet-*"],
        "values": [{"paths": "**/port", "parse": "json", "schema": {"maximum": 65535}}],
        "rules": [{"condition": "plan.summary.create < 1", "message": "A warning", "severity": "warning"}],
        "approvals": [{"paths": "**/db/**", "group": "dba"}],
        "freezes": [{"from": "2199-01-01", "to": "2199-01-02", "zone": "Europe/Berlin", "reason": "Far off"}],
    });
    api.put("/v1/policies/fleet", policy).await.ok();
    let set = |port: u16| json!({"workspaces": ["fleet-*"], "variables": {"port": {"value": port}}});
    api.put("/v1/variable-sets/fleet", set(80)).await.ok();

    // Large enough to be stored as lists of small chunks.
    let file = "variable \"port\" {}\nresource \"consul_key_prefix\" \"all\" {\n  path_prefix = \"${terraform.workspace}/\"\n  \
                subkeys = merge({ for n in range(40) : n => sha512(n) }, { port = var.port })\n}\n";
    for name in ["fleet-dev", "fleet-prod"] {
        api.workspace(name, json!({"format": "terraform", "files": {"main.tf": file}})).await;
        api.converge(name).await;
    }
    let held = api.plan("fleet-prod", json!({"set": {"fleet-prod/0": "held"}, "comment": "An incident"})).await;
    api.act(&held, "approve").await.ok();
    assert_eq!(api.apply(&held).await["status"], "applied");

    api.patch("/v1/workspaces/fleet-dev/settings", json!({"verify": {"services": ["consul"], "seconds": 1}}))
        .await
        .ok();
    api.patch("/v1/workspaces/fleet-prod/settings", json!({"after": ["fleet-dev"]})).await.ok();
    api.put("/v1/variable-sets/fleet", set(81)).await.ok();
    let verified = Api::plan_path(&api.converge("fleet-dev").await, "");
    let has_passed = async || api.get(&verified).await.json["verification"]["status"] == "passed";
    eventually("the verification", async || has_passed().await.then_some(())).await;
    api.put("/v1/variable-sets/fleet", set(82)).await.ok();
    let rollout = api.post("/v1/rollouts?wait=60", json!({"workspaces": ["fleet-*"], "comment": "Waiting"})).await.ok();
    assert_eq!(rollout["status"], "planned");
    rollout
}

/// A team, a reader, a hand-over, a rename, a deleted workspace, an override that ends, and an apply at a chosen time.
async fn make_organisation(api: &Api) {
    const FAR_OFF: &str = "2199-01-01T00:00:00Z";
    api.put("/v1/teams/pay", json!({"workspaces": ["pay-*"], "prefixes": ["pay/"]})).await.ok();
    api.put("/v1/readers/billing", json!({"kind": "declared", "reads": ["pay/**"]})).await.ok();
    let declaring = |prefixes: Value| json!({"format": "kv", "prefixes": prefixes});
    api.workspace("pay-old", declaring(json!({"pay/db/": {"port": 1}}))).await;
    api.converge("pay-old").await;
    api.put("/v1/workspaces/pay-old/config", declaring(json!({}))).await.ok();
    api.workspace("pay-new", declaring(json!({"pay/db/": {"port": 2}}))).await;
    let rollout = api.post("/v1/rollouts?wait=60", json!({"workspaces": ["pay-*"]})).await.ok();
    let rollout = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    api.post(&format!("{rollout}/approve"), json!({})).await.ok();
    assert_eq!(api.post(&format!("{rollout}/start?wait=60"), json!({})).await.ok()["status"], "done");
    api.delete("/v1/workspaces/pay-old").await.ok();
    api.post("/v1/workspaces/pay-new/rename", json!({"name": "pay-db"})).await.ok();

    let held = api.plan("pay-db", json!({"set": {"pay/db/port": "3"}, "until": FAR_OFF, "comment": "For now"})).await;
    api.act(&held, "approve").await.ok();
    assert_eq!(api.apply(&held).await["status"], "applied");
    api.put("/v1/workspaces/pay-db/config", declaring(json!({"pay/db/": {"port": 2, "host": "db"}}))).await.ok();
    let later = api.plan("pay-db", json!({})).await;
    api.act(&later, "approve").await.ok();
    api.post(&Api::plan_path(&later, "/apply"), json!({"at": FAR_OFF})).await.ok();
}

async fn answers(api: &Api, waiting: &Value, rollout: &Value) -> Map<String, Value> {
    let of_app = [
        "",
        "/config",
        "/configs",
        "/variables",
        "/plans",
        "/outputs",
        "/state/keys",
        "/state/resources",
        "/history?path=app/port",
    ];
    let others =
        ["tokens", "clusters/spare", "repositories", "audit?workspace=app", "workspaces/git", "workspaces/git/plans"];
    let of_fleet = [
        "groups",
        "issuers",
        "policies",
        "variable-sets",
        "workspaces/fleet-dev/plans",
        "workspaces/fleet-prod/overrides",
        "workspaces/fleet-prod/state/keys",
    ];
    let of_organisation = [
        "teams",
        "workspaces/pay-db/plans",
        "workspaces/pay-db/overrides",
        "workspaces/pay-db/history?path=pay/db/port",
        "changes?workspaces=pay-*",
    ];
    let others = others.into_iter().chain(of_fleet).chain(of_organisation);
    let routes = of_app.map(|rest| format!("{APP}{rest}")).into_iter().chain(others.map(|rest| format!("/v1/{rest}")));
    let mut answers = Map::new();
    for route in
        routes.chain([Api::plan_path(waiting, "/changes"), format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap())])
    {
        answers.insert(route.clone(), api.get(&route).await.ok());
    }
    answers
}

/// Kills the server in an apply, which leaves a journal, a leased job, and lanes with a gap.
async fn interrupt(server: &mut Server, proxy: &Proxy) -> Value {
    server.workspace("midway", json!({"format": "kv", "keys": midway_keys()})).await;
    let (plan, gate) = (server.plan("midway", json!({})).await, Gate::default());
    proxy.nth(2, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    server.act(&plan, "approve").await.ok();
    server.act(&plan, "apply").await.ok();
    gate.reached().await;
    let is_past_the_gap =
        async || server.get(&Api::plan_path(&plan, "")).await.json["progress"]["done"].as_u64() > Some(BATCH as u64);
    eventually("a later batch", async || is_past_the_gap().await.then_some(())).await;
    server.kill();
    plan
}

fn midway_keys() -> Map<String, Value> {
    (0..3 * (BATCH - 1)).map(|number| (format!("midway/{number}"), json!("1"))).collect()
}

/// It must not show as a restored copy, since it stands for the database that is upgraded in place.
fn dump(server: &Server, url: Option<&str>) -> Vec<u8> {
    let Some(url) = url else {
        assert!(server.command().args(["backup", "backup.db"]).status().unwrap().success());
        server.unmark_backup("backup.db");
        return fs::read(server.process.folder().join("backup.db")).unwrap();
    };
    let dump = server.process.command(program("pg_dump")).args(["--inserts", "--no-owner", url]).output().unwrap();
    assert!(dump.status.success());
    const IDENTITY: &str = "INSERT INTO public.installation VALUES ('identity'";
    // What is left is plain SQL that any version of Postgres takes.
    let is_sql = |line: &&str| !["\\", "--", "SET ", IDENTITY].iter().any(|start| line.starts_with(start));
    String::from_utf8(dump.stdout).unwrap().lines().filter(is_sql).collect::<Vec<_>>().join("\n").into()
}
