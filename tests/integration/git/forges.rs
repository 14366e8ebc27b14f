//! GitHub, GitLab and Bitbucket cannot run here. These send the deliveries, and answer the calls, that they document.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::Sha256;

use super::{SECRET, follow, plan_of, plans, register, start, sync, unattended};
use crate::support::{Action, Api, Consul, Fault, Gate, Postgres, Proxy, Reply, Repository, Seen, Server, eventually};

#[tokio::test]
async fn each_forge_proves_its_pushes() {
    let ((consul, server), repository) = (start().await, Repository::init());
    repository.commit("Start", &[("web/forge", "none")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", unattended()).await;
    let branch = json!({"ref": "refs/heads/main", "repository": {"clone_url": "file:///not/this/one"}});
    for (forge, event, body) in [
        ("github", "push", &branch),
        ("gitlab", "Push Hook", &branch),
        ("forgejo", "push", &branch),
        ("bitbucket", "repo:push", &json!({"push": {"changes": [{"new": {"type": "branch", "name": "main"}}]}})),
    ] {
        register(&server, &repository.url(), json!({"forge": forge})).await;
        let before = sync(&server, "web").await["source_status"].clone();
        let commit = repository.commit("Change", &[("web/forge", forge)]);
        deliver(&server, forge, event, body, "another secret").await.problem(401, "unauthorized");
        server.post("/v1/repositories/infra/hook", body.clone()).await.problem(401, "unauthorized");
        assert_eq!(deliver(&server, forge, "ping", &json!({}), SECRET).await.with_status(202)["queued"], false);
        assert_eq!(server.get("/v1/workspaces/web").await.ok()["source_status"], before);

        assert_eq!(deliver(&server, forge, event, body, SECRET).await.with_status(202)["queued"], true);
        assert_eq!(plan_of(&server, "web", &commit).await["status"], "applied");
        assert_eq!(consul.keys().await, json!({"web/forge": forge}));

        // A repeated delivery, or a late one that names an old commit, moves nothing.
        let count = plans(&server, "web").await.len();
        let late = super::merged(body.clone(), json!({"after": before["commit"]["id"]}));
        for body in [body, &late] {
            deliver(&server, forge, event, body, SECRET).await.with_status(202);
        }
        assert_eq!(sync(&server, "web").await["source_status"]["commit"]["id"], commit);
        assert_eq!(plans(&server, "web").await.len(), count);
    }
    server.with_token("").post("/v1/repositories/absent/hook", json!({})).await.problem(401, "unauthorized");
}

#[tokio::test]
async fn github_gets_a_status_and_one_comment() {
    let describe = |head: &str, from: u64| {
        json!({"number": 7, "state": "open",
            "head": {"ref": "change", "sha": head, "repo": {"id": from}}, "base": {"ref": "main", "repo": {"id": 1}}})
    };
    let delivery = json!({"action": "synchronize", "pull_request": describe("", 1)});
    let calls = preview("github", "pull_request", &delivery, "refs/pull/7/head", describe).await;
    assert!(calls.iter().any(|call| call.method == Method::PATCH && call.target.ends_with("/issues/comments/1")));
    assert!(calls.iter().all(|call| call.header("authorization").unwrap() == "Bearer forge-token"));
}

#[tokio::test]
async fn gitlab_gets_a_status_and_one_note() {
    let describe = |head: &str, from: u64| {
        json!({"iid": 7, "state": "opened", "sha": head, "action": "update", "oldrev": "0",
            "source_branch": "change", "head_pipeline": {"id": 40, "sha": head, "ref": "refs/merge-requests/7/head"},
            "target_branch": "main", "source_project_id": from, "target_project_id": 1})
    };
    let delivery = json!({"object_kind": "merge_request", "object_attributes": describe("", 1)});
    let calls = preview("gitlab", "Merge Request Hook", &delivery, "refs/merge-requests/7/head", describe).await;
    assert!(calls.iter().any(|call| call.method == Method::PUT && call.target.ends_with("/merge_requests/7/notes/1")));
    let statuses = calls.iter().filter(|call| call.target.contains("/statuses/")).map(Seen::json);
    let places: BTreeSet<_> = statuses.map(|status| format!("{} {}", status["ref"], status["pipeline_id"])).collect();
    assert!(places.iter().any(|place| place == r#""refs/merge-requests/7/head" 40"#), "{places:?}");
    assert!(places.iter().all(|place| !place.starts_with("null")), "{places:?}");
}

#[tokio::test]
async fn a_forge_that_limits_its_rate_is_left_alone_and_the_pull_request_is_planned_later() {
    let ((_consul, server), repository) = (start().await, Repository::init());
    let first = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", unattended()).await;
    plan_of(&server, "web", &first).await;
    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let head = repository.commit("Change", &[("web/a", "2")]);
    repository.git(&["update-ref", "refs/pull/7/head", &head]);
    let request = json!({"number": 7, "state": "open",
        "head": {"ref": "change", "sha": head, "repo": {"id": 1}}, "base": {"ref": "main", "repo": {"id": 1}}});
    let is_lookup = |seen: &Seen| seen.target.ends_with("/pulls/7");
    let (forge, mut answer) = (Proxy::start("").await, forge_api(Arc::new(request.clone().into()), Arc::default()));
    forge.nth(1, is_lookup, Fault::Before(Action::Header(403, "retry-after", "3".into())));
    forge.rule(move |seen| Some(answer(seen)).map(|(status, body)| Fault::Before(Action::Answer(status, body))));
    register(&server, &repository.url(), forge_fields("github", &forge)).await;

    let delivery = json!({"action": "opened", "pull_request": request});
    deliver(&server, "github", "pull_request", &delivery, SECRET).await.with_status(202);
    forge.request(is_lookup).await;
    deliver(&server, "github", "pull_request", &delivery, SECRET).await.with_status(202);

    assert_eq!(plan_of(&server, "web", &head).await["status"], "planned");
    let lookups: Vec<_> = forge.requests().into_iter().filter(is_lookup).collect();
    assert!(lookups[1].time - lookups[0].time >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_forge_that_hangs_or_fails_holds_up_no_apply_and_is_told_later() {
    let ((consul, server), repository) = (start().await, Repository::init());
    let (forge, gate) = (Proxy::start("").await, Gate::default());
    forge.nth(1, |_| true, Fault::Before(Action::Hold(gate.clone())));
    let mut refusals = 0..2;
    forge.rule(move |_| Some(Fault::Before(Action::Answer(refusals.next().map_or(201, |_| 502), "{}".into()))));
    let commit = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), forge_fields("github", &forge)).await;
    follow(&server, "web", json!({})).await;
    gate.reached().await;
    server.apply(&plan_of(&server, "web", &commit).await).await;
    assert_eq!(consul.keys().await, json!({"web/a": "1"}));
    gate.release().await;
    // Only two answers are refusals, so any later one is accepted. A pending status may be among them.
    let is_accepted =
        async || forge.requests().iter().skip(3).any(|seen| seen.json()["state"] == "success").then_some(());
    eventually("the last status to be accepted", is_accepted).await;
    assert_eq!(forge.requests().last().unwrap().json()["state"], "success");
}

/// There are more of them than are reported together, and than a server reads without keeping them.
#[tokio::test]
async fn a_push_that_takes_a_key_from_many_workspaces_is_reported_for_each_although_the_forge_refuses_some() {
    const MANY: usize = 70;
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let server = Server::configure(&consul.address()).on_postgres(&postgres.create_database().await).run().await;
    let (forge, repository) = (Proxy::start("").await, Repository::init());
    let accepted = Arc::new(Mutex::new(BTreeMap::new()));
    let (statuses, mut refused) = (accepted.clone(), BTreeSet::new());
    forge.rule(move |seen| {
        let status = seen.json();
        let place =
            (seen.target.rsplit('/').next().unwrap().to_owned(), status["context"].as_str().unwrap().to_owned());
        let is_refused = place.1.ends_with('7') && status["state"] == "success" && refused.insert(place.clone());
        if !is_refused {
            statuses.lock().unwrap().insert(place, status);
        }
        Some(Fault::Before(Action::Answer(if is_refused { 502 } else { 201 }, "{}".into())))
    });
    let until_reported = async |commit: &str| {
        let is_success = |context: String| {
            accepted.lock().unwrap().get(&(commit.to_owned(), context)).is_some_and(|it| it["state"] == "success")
        };
        let contexts = || (0..MANY).map(|number| format!("kvplan/w{number}")).chain(["kvplan".to_owned()]);
        eventually("every status", async || contexts().all(is_success).then_some(())).await;
    };
    let first = repository.commit("Start", &[("all/app.yaml", "kept: 1\ngone: 1\n")]);
    register(&server, &repository.url(), forge_fields("github", &forge)).await;
    for number in 0..MANY {
        let source = super::merged(super::tree(&format!("w{number}")), json!({"root": "all"}));
        follow(&server, &format!("w{number}"), super::merged(unattended(), json!({"source": source}))).await;
    }
    until_reported(&first).await;

    let second = repository.commit("Take a key away", &[("all/app.yaml", "kept: 1\n")]);
    sync(&server, "w0").await;
    until_reported(&second).await;

    let overall = accepted.lock().unwrap()[&(second, "kvplan".to_owned())].clone();
    assert_eq!(overall["description"], format!("{MANY} workspaces change"));
    let keys = consul.keys().await;
    assert_eq!(keys.as_object().unwrap().keys().map(|path| path.ends_with("/kept")).collect::<Vec<_>>(), [true; MANY]);
}

/// Plays a request that first comes from a fork, then gets two commits. Returns the calls to the forge.
async fn preview(
    name: &str,
    event: &str,
    delivery: &Value,
    reference: &str,
    describe: impl Fn(&str, u64) -> Value,
) -> Vec<Seen> {
    let ((consul, server), repository) = (start().await, Repository::init());
    let (request, comments) = (Arc::new(Mutex::new(Value::Null)), Arc::new(Mutex::new(Vec::new())));
    let forge = Proxy::answering(forge_api(request.clone(), comments.clone())).await;
    let first = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), forge_fields(name, &forge)).await;
    follow(&server, "web", unattended()).await;
    plan_of(&server, "web", &first).await;
    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let is_lookup = |seen: &Seen| seen.target.ends_with("/7");

    // The delivery claims that it is no fork, and only the forge is believed.
    let from_fork = repository.commit("A stranger's", &[("web/a", "stranger")]);
    repository.git(&["update-ref", reference, &from_fork]);
    *request.lock().unwrap() = describe(&from_fork, 2);
    deliver(&server, name, event, delivery, SECRET).await.with_status(202);
    forge.request(is_lookup).await;

    for file in ["web/b", "web/```@everyone"] {
        let commit = repository.commit("Change", &[(file, "a-private-value")]);
        *request.lock().unwrap() = describe(&commit, 1);
        deliver(&server, name, event, delivery, SECRET).await.with_status(202);
        // A forge may move the ref only after it has announced the commit.
        let lookups = || forge.requests().into_iter().filter(is_lookup).count();
        let before = lookups();
        eventually("a second look", async || (lookups() > before).then_some(())).await;
        repository.git(&["update-ref", reference, &commit]);

        let plan = plan_of(&server, "web", &commit).await;
        let is_green =
            |seen: &Seen| seen.target.ends_with(&format!("/statuses/{commit}")) && seen.json()["state"] == "success";
        assert_eq!(forge.request(is_green).await.json()["target_url"], plan["url"]);
        let is_listed = async || comments.lock().unwrap().first()?["body"].as_str()?.contains(file).then_some(());
        eventually("the comment", is_listed).await;
    }
    let comments = comments.lock().unwrap().clone();
    let body = comments[0]["body"].as_str().unwrap();
    assert!(comments.len() == 1 && body.contains("````text") && !body.contains("a-private-value"), "{comments:?}");
    assert!(plans(&server, "web").await.iter().all(|plan| plan["commit"]["id"] != from_fork));
    assert_eq!(consul.keys().await, json!({"web/a": "1"}));
    forge.requests()
}

fn forge_api(request: Arc<Mutex<Value>>, comments: Arc<Mutex<Vec<Value>>>) -> impl FnMut(&Seen) -> (u16, String) {
    move |seen| {
        let mut comments = comments.lock().unwrap();
        let last = seen.target.split('?').next().unwrap().rsplit('/').next().unwrap();
        let answer = match (seen.method.as_str(), last) {
            ("GET", "7") => request.lock().unwrap().clone(),
            ("GET", "user") => json!({"id": 5}),
            ("GET", "comments" | "notes") => json!(*comments),
            ("POST", "comments" | "notes") => {
                comments.push(json!({"id": 1, "user": {"id": 5}, "body": seen.json()["body"]}));
                json!({})
            }
            ("PATCH" | "PUT", "1") => std::mem::replace(&mut comments[0]["body"], seen.json()["body"].clone()),
            ("POST", _) if seen.target.contains("/statuses/") => json!({}),
            _ => return (404, "{}".to_owned()),
        };
        (200, answer.to_string())
    }
}

fn forge_fields(name: &str, forge: &Proxy) -> Value {
    json!({"forge": name, "token": "forge-token", "api_url": format!("http://{}", forge.address())})
}

async fn deliver(api: &Api, forge: &str, event: &str, body: &Value, secret: &str) -> Reply {
    let body = body.to_string();
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&body);
    let digest = hex::encode(mac.finalize().into_bytes());
    let (event_header, proof_header, proof) = match forge {
        "github" => ("X-GitHub-Event", "X-Hub-Signature-256", format!("sha256={digest}")),
        "gitlab" => ("X-Gitlab-Event", "X-Gitlab-Token", secret.to_owned()),
        "bitbucket" => ("X-Event-Key", "X-Hub-Signature", format!("sha256={digest}")),
        _ => ("X-Forgejo-Event", "X-Forgejo-Signature", digest),
    };
    let request = api.with_token("").request(Method::POST, "/v1/repositories/infra/hook");
    Reply::of(request.header(event_header, event).header(proof_header, proof).body(body)).await
}
