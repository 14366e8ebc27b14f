//! Who may hold up a canary's steps, and what other plans do to them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, audited, revert_of, text_of, until, verdict};
use crate::support::{ADMIN_TOKEN, APP, Action, Api, Consul, Fault, Nomad, Postgres, Server, assert_holds, eventually};

async fn until_waiting(api: &Api, plan: &Value, cause: &str) -> Value {
    until(api, plan, cause, |plan| plan["proof"]["waiting_for"].as_str().is_some_and(|why| why.contains(cause))).await
}

async fn until_have_it(api: &Api, plan: &Value, count: u32) -> Value {
    until(api, plan, "instances to have the change", |plan| plan["proof"]["have_it"] == count).await
}

#[tokio::test]
async fn a_pause_a_lock_and_a_deployment_hold_the_steps_up_and_an_operator_can_end_them() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    site.with_canary(4, "revert").await;
    site.verify(json!({"canary": {"jobs": ["web", "wbe"]}, "seconds": 3600, "deadline_seconds": 3600})).await;
    let untouched = site.plan("old", "new").await;
    assert_holds(text_of(server, &untouched).await, &["no known task of web or wbe, so that is left alone"]);
    let plan = site.apply("new").await;
    until_have_it(server, &plan, 1).await;

    let first_old = nomad.values("web").await.into_iter().find(|(_, value)| value == "old").unwrap().0;
    nomad.call(Method::POST, &format!("/v1/allocation/{first_old}/stop"), Value::Null).await;
    let counted = until_have_it(server, &plan, 2).await;
    assert_holds(&counted["proof"]["summary"], &["2 of 4 have it", "1 started by itself"]);
    let visitor = server.sign_in(ADMIN_TOKEN).await;
    let page = format!("/plans/{}", plan["id"].as_str().unwrap());
    assert_holds(visitor.page(&page).await, &["2 of 4 have it", "new, by itself", "<b>old</b>", "Pause the steps"]);

    // A canary of Nomad's own that nobody promotes keeps the deployment running.
    let mut job = nomad.job_reading("web", 4, "app/value", "noop");
    job["TaskGroups"][0]["Update"]["Canary"] = json!(1);
    job["TaskGroups"][0]["Tasks"][0]["Env"] = json!({"VERSION": "2"});
    nomad.register(job).await;
    until_waiting(server, &plan, "Nomad is deploying").await;
    let verdict_path = Api::plan_path(&plan, "/verification");
    let passed = server.post(&verdict_path, json!({"status": "passed", "comment": "Looks fine"})).await.ok();
    assert_eq!(passed["verification"]["status"], "running");
    assert!(server.get(APP).await.ok()["passed"].is_null());
    server.put(&format!("{APP}/lock"), json!({"reason": "Wait"})).await.ok();
    visitor.submit(&page, &[("do", "pause")]).await;
    let deployment = nomad.call(Method::GET, "/v1/job/web/deployment", Value::Null).await["ID"].clone();
    nomad.call(Method::POST, &format!("/v1/deployment/fail/{}", deployment.as_str().unwrap()), json!({})).await;
    until_waiting(server, &plan, "admin has paused").await;
    let resumed = server.command().args(["resume", plan["id"].as_str().unwrap()]).output().unwrap();
    assert_holds(String::from_utf8_lossy(&resumed.stdout), &["admin has locked the workspace"]);
    let seen = site.proxy.requests().len();
    eventually("more readings", async || (site.proxy.requests().len() > seen + 20).then_some(())).await;
    assert_eq!(site.stopped().len(), 1);

    server.delete(&format!("{APP}/lock")).await.with_status(204);
    assert_eq!(verdict(server, &plan, "passed").await["verification"]["ended_by"]["comment"], "Looks fine");
    assert!(site.values().await.iter().all(|value| value == "new"));
    server.act(&plan, "pause").await.problem(409, "wrong_status");
    nomad.stop("web").await;
}

#[tokio::test]
async fn a_reported_failure_stops_where_it_is_and_overrides_reach_the_instances() {
    let site = Site::start().await;
    let Site { nomad, server, consul, .. } = &site;
    site.with_canary(3, "report").await;
    let first = nomad.values("web").await;
    let bad = verdict(server, &site.apply("crash").await, "failed").await;
    assert_holds(&bad["verification"]["reason"], &["prod/default/web/app has died"]);
    assert_eq!((site.stopped().len(), &consul.keys().await["app/value"]), (1, &json!("crash")));

    let revert = server.apply(&server.plan("app", json!({"revert": bad["id"]})).await).await;
    verdict(server, &revert, "passed").await;
    assert_eq!(site.values().await, ["old"; 3]);
    assert_eq!(nomad.values("web").await.keys().filter(|id| first.contains_key(*id)).count(), 2);

    // A watch between the steps would now outlast the test.
    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 3600})).await;
    let set = server.plan("app", json!({"set": {"app/value": "held"}})).await;
    assert_holds(text_of(server, &set).await, &["1, then 1, then 1 of the 3", "with no watch between"]);
    verdict(server, &server.apply(&set).await, "passed").await;
    assert_eq!(site.values().await, ["held"; 3]);

    consul.put("app/value", "by hand").await;
    verdict(server, &server.apply(&server.plan("app", json!({"mode": "repair"})).await).await, "passed").await;
    assert_eq!(nomad.starts().iter().filter(|(_, value)| value == "held").count(), 6);

    let request = json!({"set": {"app/value": "urgent"}, "break_glass": true, "comment": "Outage"});
    let responder = server.person("rita", &[("responder", "app")]).await;
    let urgent = responder.plan("app", request).await;
    assert_holds(text_of(server, &urgent).await, &["all instances of prod/default/web/app at once"]);
    let stopped_before = site.stopped().len();
    server.apply(&urgent).await;
    let is_stopping =
        |plan: &Value| plan["proof"]["readers"][0]["allocations"].to_string().contains(r#""replaced":true"#);
    let at_once = until(server, &urgent, "the first stop", is_stopping).await;
    assert_eq!(at_once["proof"]["readers"][0]["allocations"].to_string().matches(r#""replaced":true"#).count(), 3);
    verdict(server, &urgent, "passed").await;
    assert_eq!((site.values().await, site.stopped().len()), (vec!["urgent".to_owned(); 3], stopped_before + 3));
    nomad.stop("web").await;
}

#[tokio::test]
async fn two_workspaces_take_turns_at_one_job_and_another_server_takes_the_steps_over() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let database = postgres.create_database().await;
    let address = consul.address();
    let start = || Server::configure(&address).on_postgres(&database).env("KVPLAN_LEASE_SECONDS", "3").run();
    let nomad = Nomad::start(&address).await;
    let mut site = Site::of(consul, nomad, start().await).await;
    let config = |value: &str| json!({"format": "kv", "prefixes": {"flags/": {"a": value}}});
    site.server.workspace("flags", config("old")).await;
    site.server.converge("flags").await;
    let mut job = site.nomad.job_reading("web", 4, "app/value", "noop");
    let task = &mut job["TaskGroups"][0]["Tasks"][0];
    let second = json!({"EmbeddedTmpl": r#"{{ key "flags/a" }}"#, "DestPath": "local/flag", "Once": true});
    task["Templates"].as_array_mut().unwrap().push(second);
    job["TaskGroups"][0]["Update"]["MaxParallel"] = json!(2);
    site.nomad.deploy(job).await;
    let verify = json!({"canary": {"jobs": ["default/web"], "steps": [1]}, "seconds": 1, "deadline_seconds": 60});
    site.verify(verify.clone()).await;
    let settings = json!({"verify": verify, "auto_apply": "always", "required_approvals": 0});
    site.server.patch("/v1/workspaces/flags/settings", settings).await.ok();

    let plan = site.apply("new").await;
    site.server.act(&plan, "pause").await.ok();
    site.server.put("/v1/workspaces/flags/config", config("new")).await.ok();
    let waiting = site.server.plan("flags", json!({})).await;
    assert_eq!(
        (&waiting["status"], &waiting["blockers"][0]["workspace"]),
        (&json!("approved"), &json!("app")),
        "{waiting}"
    );
    let outsider = site.server.person("olga", &[("operator", "flags")]).await;
    let refused = outsider.act(&waiting, "apply").await.problem(409, "workspace_locked");
    assert_holds(&refused["detail"], &["another workspace", "prod/default/web"]);

    site.server.act(&plan, "resume").await.ok();
    until_have_it(&site.server, &plan, 1).await;
    let second = start().await;
    site.server.kill();
    let most_at_once = std::cell::Cell::new(0);
    let is_over = |plan: &Value| {
        let allocations = plan["proof"]["readers"][0]["allocations"].as_array().unwrap();
        most_at_once
            .set(most_at_once.get().max(4 - allocations.iter().filter(|one| one["state"] == "healthy").count()));
        plan["verification"]["status"] != "running"
    };
    until(&second, &plan, "the steps to end", is_over).await;
    assert_eq!(most_at_once.get(), 2);
    verdict(&second, &plan, "passed").await;
    verdict(&second, &waiting, "passed").await;
    let mut replaced = audited(&second).await;
    replaced.sort();
    assert_eq!((replaced, site.nomad.allocations("web").await.len()), (Vec::from_iter(site.stopped()), 12));
    site.nomad.stop("web").await;
}

#[tokio::test]
async fn the_token_needs_only_to_read_jobs_and_to_stop_allocations() {
    let consul = Consul::start().await;
    let (nomad, server) = (Nomad::start_with_acls(&consul.address()).await, Server::start(&consul.address()).await);
    let site = Site::of(consul, nomad, server).await;
    let Site { nomad, server, .. } = &site;
    let give_token = async |capabilities: Value| {
        let token = nomad.token(&format!(r#"namespace "default" {{ capabilities = {capabilities} }}"#)).await;
        server.put("/v1/readers/prod", json!({"kind": "nomad", "address": nomad.url(), "token": token})).await.ok();
    };
    site.with_canary(2, "revert").await;
    give_token(json!(["list-jobs", "read-job"])).await;
    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 1, "deadline_seconds": 15})).await;
    let denied = verdict(server, &site.apply("new").await, "inconclusive").await;
    assert_holds(&denied["verification"]["reason"], &["alloc-lifecycle"]);
    assert_eq!(site.values().await, ["old"; 2]);

    give_token(json!(["list-jobs", "read-job", "alloc-lifecycle"])).await;
    verdict(server, &server.act(&denied, "resume").await.ok(), "passed").await;
    assert_eq!(site.values().await, ["new"; 2]);

    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 1, "on_failure": "revert"})).await;
    // Without submit-job, it is Nomad that replaces the dead one, after the job's own delay.
    let bad = verdict(server, &site.apply("crash").await, "failed").await;
    verdict(server, &revert_of(&bad), "passed").await;
    assert_eq!(site.values().await, ["new"; 2]);
    nomad.stop("web").await;
}

#[tokio::test]
async fn the_next_stage_waits_for_the_last_step() {
    let site = Site::start().await;
    let Site { nomad, server, consul, .. } = &site;
    site.with_canary(3, "revert").await;
    let config = |value: &str| json!({"format": "kv", "prefixes": {"prod/": {"value": value}}});
    server.workspace("prod", config("new")).await;
    server.patch("/v1/workspaces/prod/settings", json!({"after": ["app"], "required_approvals": 0})).await.ok();
    site.plan("new", "old").await;
    let rollout = server.post("/v1/rollouts?wait=60", json!({"workspaces": ["app", "prod"]})).await.ok();
    let id = rollout["id"].as_str().unwrap();
    let visitor = server.sign_in(ADMIN_TOKEN).await;
    assert_holds(visitor.page(&format!("/rollouts/{id}")).await, &["1, then 1, then 1 of the 3 instances"]);
    server.post(&format!("/v1/rollouts/{id}/start"), json!({})).await.ok();
    eventually("production to be written", async || consul.keys().await.get("prod/value").map(drop)).await;
    assert_eq!(site.values().await, ["new"; 3]);
    assert_holds(visitor.page(&format!("/rollouts/{id}")).await, &["3 of 3 have it", "<b>new</b>"]);
    nomad.stop("web").await;
}

#[tokio::test]
async fn a_canary_that_was_in_doubt_goes_on_when_told_and_one_with_no_instance_passes_nothing() {
    let site = Site::start().await;
    let Site { nomad, server, proxy, .. } = &site;
    site.with_canary(2, "revert").await;
    let plan = site.plan("new", "old").await;
    proxy.rule(|_| Some(Fault::Before(Action::Answer(500, "away".to_owned()))));
    server.apply(&plan).await;
    proxy.clear_rules();
    assert_holds(&verdict(server, &plan, "inconclusive").await["verification"]["reason"], &["before the apply"]);
    verdict(server, &server.act(&plan, "resume").await.ok(), "passed").await;
    assert_eq!(site.values().await, ["new"; 2]);

    nomad.register(nomad.job_reading("web", 0, "app/value", "noop")).await;
    nomad.until_running("web", 0).await;
    let untried = verdict(server, &site.apply("crash").await, "inconclusive").await;
    assert_holds(&untried["verification"]["reason"], &["no instance"]);
    nomad.stop("web").await;
}
