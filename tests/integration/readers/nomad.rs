//! The jobs of a real Nomad as readers.

use reqwest::Method;
use serde_json::{Value, json};

use super::{effects, idle, plan, readers, service, start};
use crate::support::{Nomad, Proxy, codes, eventually};

const NEEDS_HOST: &str = r#"HOST={{ key "app/host" }}"#;

#[tokio::test]
async fn a_plan_says_what_it_does_to_each_task_and_reads_only_the_jobs_that_changed() {
    let (consul, server) = start(&json!({"app/host": "a", "app/old": "1"})).await;
    let nomad = Nomad::start(&consul.address()).await;
    let proxy = Proxy::start(&nomad.address()).await;
    let saved = server.put("/v1/readers/prod", json!({"kind": "nomad", "address": proxy.address()})).await.ok();
    assert_eq!((&saved["readers"], &saved["problem"]), (&json!(0), &Value::Null));
    nomad.register(service(&nomad, "web", 2, NEEDS_HOST)).await;
    nomad.register(idle(&nomad, "stopped", NEEDS_HOST)).await;
    nomad.stop("stopped").await;
    nomad.until_running("web", 2).await;

    let changed = plan(&server, &json!({"app/host": "b", "app/old": "1"}), json!({})).await;
    let expected = json!([{
        "name": "prod/default/web/app/main", "instances": 2, "effect": "restarts", "paths": ["app/host"],
        "reason": "local/app.env changes, which restarts all 2 instances within 5 s", "already_broken": false,
    }]);
    assert_eq!(json!(readers(&server, &changed).await), expected);
    let apostrophe = plan(&server, &json!({"app/host": "it's", "app/old": "1"}), json!({})).await;
    assert_eq!(effects(&server, &apostrophe).await, ["fails prod/default/web/app/main"]);

    let harmless = plan(&server, &json!({"app/host": "a"}), json!({})).await;
    assert_eq!(harmless["status"], "approved");
    proxy.take_requests();
    nomad.call(Method::POST, "/v1/namespace/batch", json!({"Name": "batch"})).await;
    let mut nightly = service(&nomad, "nightly", 1, r#"OLD={{ key (print "app/" (env "NOMAD_META_which")) }}"#);
    nightly["Type"] = json!("batch");
    nightly["Namespace"] = json!("batch");
    nightly["Meta"] = json!({"which": "old"});
    nightly["Periodic"] = json!({"Specs": ["0 0 29 2 *"], "SpecType": "cron"});
    nomad.register(nightly).await;
    let stale = server.apply(&harmless).await;
    assert_eq!((&stale["status"], codes(&stale)), (&json!("stale"), vec!["breaks_reader"]), "{stale}");
    assert_eq!(effects(&server, &stale).await, ["blocks prod/batch/nightly/app/main"]);
    assert_eq!(consul.keys().await["app/old"], "1");
    let asked = Vec::from_iter(proxy.take_requests().into_iter().map(|seen| seen.target));
    assert!(asked.iter().all(|target| !target.contains("/job/web")), "{asked:?}");

    let only_default = json!({"kind": "nomad", "address": proxy.address(), "namespaces": ["default"]});
    server.put("/v1/readers/prod", only_default).await.ok();
    assert_eq!(server.plan("app", json!({})).await["status"], "approved");
    nomad.stop("web").await;
}

#[tokio::test]
async fn an_older_version_counts_while_it_runs_and_a_run_counts_as_its_parent() {
    let (consul, server) = start(&json!({"app/host": "a", "app/batch": "1", "app/other": "1"})).await;
    let nomad = Nomad::start(&consul.address()).await;
    server.put("/v1/readers/prod", json!({"kind": "nomad", "address": nomad.url()})).await.ok();
    nomad.register(service(&nomad, "web", 1, NEEDS_HOST)).await;
    nomad.until_running("web", 1).await;
    // A canary that nobody promotes leaves the old allocation running.
    let mut newer = service(&nomad, "web", 1, "HOST=fixed");
    newer["TaskGroups"][0]["Update"] = json!({"Canary": 1, "MaxParallel": 1, "HealthCheck": "manual"});
    nomad.register(newer.clone()).await;
    nomad.until_running("web", 2).await;
    nomad.register(idle(&nomad, "report", r#"A={{ key "app/batch" }}"#)).await;
    let run = nomad.call(Method::POST, "/v1/job/report/dispatch", json!({})).await["DispatchedJobID"].clone();
    let run = run.as_str().unwrap();
    nomad.until_running(run, 1).await;

    let stopped = plan(&server, &json!({"app/other": "1"}), json!({})).await;
    assert_eq!(
        effects(&server, &stopped).await,
        ["blocks prod/default/report/app/main", "blocks prod/default/web/app/main"]
    );
    assert!(readers(&server, &stopped).await.iter().all(|reader| reader["instances"] == 1));

    nomad.stop(run).await;
    nomad.stop("web").await;
    newer["TaskGroups"][0]["Count"] = json!(0);
    nomad.register(newer).await;
    assert_eq!(effects(&server, &server.plan("app", json!({})).await).await, ["blocks prod/default/report/app/main"]);
    nomad.call(Method::DELETE, "/v1/job/report?purge=true", Value::Null).await;
    assert_eq!(server.plan("app", json!({})).await["status"], "approved");
}

#[tokio::test]
async fn a_token_needs_only_to_list_and_read_jobs() {
    let (consul, server) = start(&json!({"app/host": "a", "app/other": "1"})).await;
    let nomad = Nomad::start_with_acls(&consul.address()).await;
    nomad.register(idle(&nomad, "report", NEEDS_HOST)).await;
    let source = async |capabilities: &str| {
        let token = nomad.token(&format!(r#"namespace "default" {{ capabilities = {capabilities} }}"#)).await;
        server.put("/v1/readers/prod", json!({"kind": "nomad", "address": nomad.url(), "token": token})).await.ok();
        let answer = async || server.get("/v1/readers/prod").await.ok();
        eventually("an answer in time", async || {
            Some(answer().await).filter(|it| it["problem"] != "it has not answered in time")
        })
        .await
    };
    for too_little in [r#"["list-jobs"]"#, r#"["read-logs"]"#] {
        let saved = source(too_little).await;
        assert!(saved["problem"].as_str().is_some_and(|problem| problem.contains("read-job")), "{too_little}: {saved}");
    }
    assert_eq!(codes(&plan(&server, &json!({"app/other": "1"}), json!({})).await), ["readers_unknown"]);
    assert_eq!(source(r#"["list-jobs", "read-job"]"#).await["readers"], 1);
    assert_eq!(codes(&server.plan("app", json!({})).await), ["breaks_reader"]);
}

#[tokio::test]
async fn a_nomad_with_mutual_tls_is_read_only_with_the_right_certificates() {
    let (consul, server) = start(&json!({"app/host": "a", "app/other": "1"})).await;
    let nomad = Nomad::start_with_mutual_tls(&consul.address()).await;
    nomad.register(idle(&nomad, "report", NEEDS_HOST)).await;
    let save = async |changes: Value| {
        let mut source = nomad.tls_fields();
        source["kind"] = json!("nomad");
        source["address"] = json!(nomad.url());
        source.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        server.put("/v1/readers/prod", source).await.ok();
        let answer = async || server.get("/v1/readers/prod").await.ok();
        eventually("an answer in time", async || {
            Some(answer().await).filter(|it| it["problem"] != "it has not answered in time")
        })
        .await
    };
    for wrong in [
        json!({"ca_cert": null}),
        json!({"client_cert": null, "client_key": null}),
        json!({"tls_server_name": "server.elsewhere.nomad"}),
        json!({"address": nomad.address()}),
    ] {
        let saved = save(wrong.clone()).await;
        assert!(saved["problem"].is_string() && saved["readers"] == 0, "{wrong}: {saved}");
    }
    for right in [json!({}), json!({"tls_server_name": "server.global.nomad"})] {
        let saved = save(right.clone()).await;
        assert!(saved["problem"].is_null() && saved["readers"] == 1, "{right}: {saved}");
    }
    assert_eq!(codes(&plan(&server, &json!({"app/other": "1"}), json!({})).await), ["breaks_reader"]);
}
