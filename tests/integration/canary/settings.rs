//! Who may give a workspace a canary or an address, and how mistakes are refused.

use serde_json::json;

use super::{Site, until, verdict};
use crate::support::{ADMIN_TOKEN, APP, Api, Consul, Server, assert_holds, codes, create_app};

#[tokio::test]
async fn only_an_admin_on_all_names_a_job_or_an_address() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create_app(&server).await;
    let path = format!("{APP}/settings");
    let owner = server.person("owen", &[("admin", "app")]).await;
    let probe = json!({"url": "http://127.0.0.1:1/health"});
    for verify in [json!({"canary": {"jobs": ["web"]}}), json!({"http": [probe]})] {
        owner.patch(&path, json!({"verify": verify})).await.problem(403, "forbidden");
    }
    owner.patch(&path, json!({"verify": {"readers": true}})).await.ok();
    server.patch(&path, json!({"verify": {"canary": {"jobs": ["web", "api"]}, "http": [probe]}})).await.ok();
    let narrowed = json!({"verify": {"canary": {"jobs": ["web"], "steps": [2, "30%"]}, "http": [probe]}});
    owner.patch(&path, narrowed).await.ok();
    let peeking = json!({"http": [{"url": probe["url"], "contains": "secret"}]});
    owner.patch(&path, json!({"verify": peeking})).await.problem(403, "forbidden");

    for (verify, words) in [
        (json!({"readers": false}), "it needs a service"),
        (json!({"canary": {"jobs": []}}), "verify.canary.jobs"),
        (json!({"canary": {"jobs": ["web-*"]}}), "no glob"),
        (json!({"canary": {"jobs": ["web"], "steps": [1, "half"]}}), "verify.canary.steps[1]"),
        (json!({"canary": {"jobs": ["web"], "steps": ["50%", "20%"]}}), "must be larger"),
        (json!({"http": [{"url": "http://a:b@127.0.0.1:1"}]}), "without a user"),
        (json!({"http": [{"url": "http://127.0.0.1:1", "status": 20}]}), "between 100 and 599"),
    ] {
        assert_holds(
            &server.patch(&path, json!({"verify": verify})).await.problem(422, "invalid_request")["detail"],
            &[words],
        );
    }

    let visitor = server.sign_in(ADMIN_TOKEN).await;
    assert_holds(visitor.page("/workspaces/app/settings").await, &["2, 30%", "http://127.0.0.1:1/health 200"]);
    let fields =
        [("do", "guard"), ("jobs", "web\r\napi"), ("steps", "1, 25 %"), ("http", "http://127.0.0.1:1/ 204 all well")];
    visitor.submit("/workspaces/app/settings", &fields).await;
    let saved = server.get(APP).await.ok()["settings"]["verify"].clone();
    assert_eq!(saved["canary"], json!({"jobs": ["web", "api"], "steps": [1, "25%"]}));
    assert_eq!(saved["http"], json!([{"url": "http://127.0.0.1:1/", "status": 204, "contains": "all well"}]));
}

#[tokio::test]
async fn steps_go_only_through_jobs_that_the_plan_showed_and_the_settings_still_list() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 3600})).await;
    let early = site.plan("new", "old").await;
    let mut job = nomad.job_reading("web", 2, "app/value", "noop");
    let second =
        json!({"EmbeddedTmpl": r#"{{ keyOrDefault "second/value" "" }}"#, "DestPath": "local/2", "ChangeMode": "noop"});
    job["TaskGroups"][0]["Tasks"][0]["Templates"].as_array_mut().unwrap().push(second);
    nomad.deploy(job).await;
    let stale = server.apply(&early).await;
    assert_eq!((&stale["status"], codes(&stale)), (&json!("stale"), vec!["superseded"]));

    let plan = site.apply("new").await;
    until(server, &plan, "the first step", |plan| plan["proof"]["have_it"] == 1).await;
    site.verify(json!({"readers": true})).await;
    assert_holds(&verdict(server, &plan, "inconclusive").await["verification"]["reason"], &["may no longer step"]);
    assert_eq!(site.values().await, ["new", "old"]);

    // The job stays held, since this one's steps would give the untried value to the other instance.
    let settings = json!({"required_approvals": 0, "verify": {"canary": {"jobs": ["web"]}, "seconds": 1}});
    let config = json!({"format": "kv", "keys": {"second/value": "1"}});
    server.post("/v1/workspaces", json!({"name": "second", "settings": settings, "config": config})).await.ok();
    let waiting = server.plan("second", json!({})).await;
    server.act(&waiting, "apply").await.problem(409, "workspace_locked");
    let passed = json!({"status": "passed", "comment": "Seen"});
    server.post(&Api::plan_path(&plan, "/verification"), passed).await.ok();
    verdict(server, &server.apply(&waiting).await, "passed").await;
    nomad.stop("web").await;
}
