use reqwest::Method;
use serde_json::{Value, json};

use super::{create, roll_out, set_health, until_keys, upload, verdict};
use crate::support::{ADMIN_TOKEN, APP, Action, Api, Consul, Fault, Postgres, Proxy, Receiver, Reply, Server, codes};

/// Applies `app/a` as `value`. The plan is watched until the service `web` fails, and is then reverted.
async fn apply_watched(server: &Server, consul: &Consul, value: &str) -> Value {
    set_health(consul, "web", true).await;
    let verify = json!({"services": ["web"], "seconds": 3600, "grace_seconds": 0, "on_failure": "revert"});
    create(server, "app", json!({"verify": verify})).await;
    upload(server, "app", value, "old").await;
    server.converge("app").await
}

#[tokio::test]
async fn a_harmful_apply_is_reverted_but_for_a_hotfix_once_the_lock_is_lifted() {
    let (consul, receiver) = tokio::join!(Consul::start(), Receiver::start());
    let server = Server::start(&consul.address()).await;
    set_health(&consul, "web", true).await;
    let verify = json!({"services": ["web"], "seconds": 3600, "grace_seconds": 1, "on_failure": "revert"});
    create(
        &server,
        "app",
        json!({"verify": verify, "auto_apply": "always", "notifications": [{"url": receiver.url()}]}),
    )
    .await;
    upload(&server, "app", "bad", "new").await;
    let plan = server.plan("app", json!({})).await;
    let text =
        Reply::of(server.request(Method::GET, &Api::plan_path(&plan, "")).header("accept", "text/plain")).await.text;
    let page = server.sign_in(ADMIN_TOKEN).await.page(&format!("/plans/{}", plan["id"].as_str().unwrap())).await;
    assert!([text, page].iter().all(|shown| shown.contains("reverts this plan by itself")));
    assert_eq!(server.apply(&plan).await["verification"]["status"], "running");

    consul.put("app/b", "hotfix").await;
    server.put(&format!("{APP}/lock"), json!({"reason": "Hands off"})).await.ok();
    set_health(&consul, "web", false).await;
    let failed = verdict(&server, &plan).await;
    assert_eq!(
        [&failed["status"], &failed["measured"][0]["before"], &failed["measured"][0]["now"]],
        [&json!("failed"), &json!(1), &json!(0)]
    );
    let waiting = server.settled(&json!({"id": failed["revert"]})).await;
    assert_eq!((&waiting["status"], codes(&waiting)), (&json!("approved"), vec!["changed_since", "waiting"]));
    // It goes stale with this, and another takes its place.
    upload(&server, "app", "bad", "newer").await;
    server.delete(&format!("{APP}/lock")).await.with_status(204);

    until_keys(&consul, json!({"app/a": "old", "app/b": "hotfix"})).await;
    let revert = server.settled(&json!({"id": verdict(&server, &plan).await["revert"]})).await;
    assert_eq!(
        [&revert["status"], &revert["origin"], &revert["verification"]["status"]],
        [&json!("applied"), &json!("verification"), &json!("running")]
    );
    assert_eq!(receiver.nth(1, "plan.verification_failed").await["plan"], plan["id"]);
    let again = server.act(&server.plan("app", json!({})).await, "approve").await.ok();
    assert_eq!((&again["status"], codes(&again)[0]), (&json!("approved"), "redoes_reverted_change"));
}

#[tokio::test]
async fn a_marker_that_cannot_be_read_for_a_while_does_not_stop_the_revert() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    apply_watched(&server, &consul, "bad").await;
    // More than one plan tries.
    let mut failures = 0..7;
    proxy.rule(move |seen| {
        let reads_marker = seen.method == Method::GET && seen.target.starts_with("/v1/kv/_kvplan/");
        (reads_marker && failures.next().is_some()).then(|| Fault::Before(Action::Answer(500, "rpc error".to_owned())))
    });
    set_health(&consul, "web", false).await;

    until_keys(&consul, json!({"app/a": "old", "app/b": "old"})).await;
    let plans = server.items(&format!("{APP}/plans")).await;
    assert_eq!((codes(&plans[0]), codes(&plans[1])), (vec![], vec!["consul_unavailable"]));
}

#[tokio::test]
async fn a_revert_from_json_back_to_plain_text_applies_itself() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    apply_watched(&server, &consul, r#"{"is": "bad"}"#).await;
    set_health(&consul, "web", false).await;
    until_keys(&consul, json!({"app/a": "old", "app/b": "old"})).await;
}

#[tokio::test]
async fn no_rollout_waits_for_a_revert_that_is_left_to_a_person() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    let plan = apply_watched(&server, &consul, "bad").await;
    consul.call(Method::DELETE, "kv/_kvplan/?recurse", None).await;
    server.patch(&format!("{APP}/settings"), json!({"verify": null})).await.ok();
    upload(&server, "app", "mended", "old").await;
    set_health(&consul, "web", false).await;
    let revert = server.settled(&json!({"id": verdict(&server, &plan).await["revert"]})).await;
    assert_eq!((&revert["status"], codes(&revert)[0]), (&json!("approved"), "marker_missing"));

    assert_eq!(roll_out(&server, json!({"workspaces": ["app"]})).await["status"], "done");
    assert_eq!(consul.keys().await, json!({"app/a": "mended", "app/b": "old"}));
}

#[tokio::test]
async fn another_server_takes_a_verification_over_and_counts_only_the_time_that_was_watched() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let database = postgres.create_database().await;
    let start = || Server::configure(&consul.address()).on_postgres(&database).env("KVPLAN_LEASE_SECONDS", "3").run();
    let mut first = start().await;
    set_health(&consul, "web", true).await;
    create(&first, "app", json!({"verify": {"services": ["web"], "seconds": 3}})).await;
    upload(&first, "app", "new", "new").await;
    let plan = first.converge("app").await;
    first.kill();

    let (second, restarted) = (start().await, std::time::Instant::now());
    assert_eq!(verdict(&second, &plan).await["status"], "passed");
    assert!(restarted.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn what_cannot_be_judged_is_inconclusive_until_an_operator_ends_it() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create(&server, "app", json!({"verify": {"services": ["web"], "seconds": 3600, "on_failure": "revert"}})).await;
    let mut plans = Vec::new();
    for value in ["no instance", "last"] {
        upload(&server, "app", value, "old").await;
        plans.push(server.converge("app").await);
        set_health(&consul, "web", true).await;
    }
    let found = verdict(&server, &plans[0]).await;
    assert!(
        found["status"] == "inconclusive" && found["reason"].to_string().contains("no passing instance"),
        "{found}"
    );

    let end = async |plan, status: &str, comment: &str| {
        server.post(&Api::plan_path(plan, "/verification"), json!({"status": status, "comment": comment})).await
    };
    end(&plans[0], "passed", " ").await.problem(422, "invalid_request");
    assert_eq!(end(&plans[0], "passed", "Not deployed").await.ok()["verification"]["ended_by"]["subject"], "admin");
    end(&plans[0], "failed", "No").await.problem(409, "wrong_status");
    end(&plans[1], "failed", "Errors are up").await.ok();
    until_keys(&consul, json!({"app/a": "no instance", "app/b": "old"})).await;
}
