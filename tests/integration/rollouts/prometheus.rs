use serde_json::json;

use super::{create, upload, verdict};
use crate::support::{ADMIN_TOKEN, APP, Consul, Port, Process, Proxy, Server, eventually, http_client, program};

#[tokio::test]
async fn a_prometheus_query_that_starts_to_return_a_series_fails_the_apply() {
    let (consul, port, mut prometheus) = (Consul::start().await, Port::claim(), Process::new("Prometheus"));
    let server = Server::start(&consul.address()).await;
    // It scrapes kvplan, whose count of managed keys stands in for an error rate.
    let scrape = json!({"job_name": "kvplan", "authorization": {"credentials": ADMIN_TOKEN},
        "static_configs": [{"targets": [server.url.trim_start_matches("http://")]}]});
    prometheus.write(
        "prometheus.yml",
        json!({"global": {"scrape_interval": "500ms"}, "scrape_configs": [scrape]}).to_string(),
    );
    let mut command = prometheus.command(program("prometheus"));
    prometheus.spawn(command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={}", port.address()),
    ]));
    let url = format!("http://{}", port.address());
    prometheus
        .until(async || {
            http_client().get(format!("{url}/-/ready")).send().await.is_ok_and(|reply| reply.status() == 200)
        })
        .await;
    let verify = |query: &str, seconds: u32| json!({"verify": {"prometheus": [{"url": url, "query": query}], "seconds": seconds, "grace_seconds": 0, "on_failure": "revert"}});
    let mut with_token = verify("kvplan_managed_keys > 2", 3600);
    with_token["verify"]["prometheus"][0]["token"] = json!("hunter2");
    create(&server, "app", with_token).await;
    assert!(!(server.get(APP).await.text + &server.get("/v1/audit").await.text).contains("hunter2"));

    server.put(&format!("{APP}/config"), super::config("app", json!({"a": "old", "b": "old", "c": 1}))).await.ok();
    assert_eq!(verdict(&server, &server.converge("app").await).await["status"], "failed");
    eventually("the revert", async || (server.get(APP).await.ok()["key_count"] == 2).then_some(())).await;

    let (settings, own_admin) = (format!("{APP}/settings"), server.person("owen", &[("admin", "app")]).await);
    own_admin.patch(&settings, verify("kvplan_managed_keys > 2", 1)).await.ok();
    own_admin.patch(&settings, verify("up", 1)).await.problem(403, "forbidden");
    for (query, status, words) in [
        ("kvplan_managed_keys > 9", "passed", "null"),
        ("no such(", "inconclusive", "parse error"),
        ("1", "inconclusive", "single value"),
    ] {
        server.patch(&settings, verify(query, 1)).await.ok();
        upload(&server, "app", query, "old").await;
        let found = verdict(&server, &server.converge("app").await).await;
        assert!(found["status"] == status && found["reason"].to_string().contains(words), "{found}");
    }

    for (alive, status) in [("kvplan_managed_keys", "passed"), ("kvplan_managed_kyes", "inconclusive")] {
        let mut with_alive = verify(&format!("{alive} > 9"), 1);
        with_alive["verify"]["prometheus"][0]["alive"] = json!(alive);
        server.patch(&settings, with_alive).await.ok();
        upload(&server, "app", alive, "old").await;
        assert_eq!(verdict(&server, &server.converge("app").await).await["status"], status);
    }
}

/// Thanos and Mimir cannot run here, so a mock answers as they do.
#[tokio::test]
async fn a_partial_answer_is_not_measured_and_credentials_are_sent_but_never_shown() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    let partial =
        json!({"status": "success", "data": {"resultType": "vector", "result": []}, "warnings": ["a store is down"]});
    let thanos = Proxy::answering(move |_| (200, partial.to_string())).await;
    let entry = json!({"url": format!("http://{}", thanos.address()), "query": "errors > 0"});
    let mut with_credentials = entry.clone();
    with_credentials["username"] = json!("ada");
    with_credentials["password"] = json!("hunter2");
    with_credentials["headers"] = json!({"X-Scope-OrgID": "tenant-7"});
    create(&server, "app", json!({"verify": {"prometheus": [with_credentials], "seconds": 1}})).await;
    server.patch(&format!("{APP}/settings"), json!({"verify": {"prometheus": [entry], "seconds": 2}})).await.ok();

    upload(&server, "app", "new", "old").await;
    let found = verdict(&server, &server.converge("app").await).await;
    assert!(found["status"] == "inconclusive" && found["reason"].to_string().contains("a store is down"), "{found}");
    let seen = &thanos.requests()[0];
    assert!(seen.target.contains("partial_response=false"), "{}", seen.target);
    assert_eq!(
        [seen.header("authorization").unwrap(), seen.header("x-scope-orgid").unwrap()],
        ["Basic YWRhOmh1bnRlcjI=", "tenant-7"]
    );
    for route in [APP, &format!("{APP}/plans"), "/v1/audit", "/v1/setup"] {
        let shown = server.get(route).await;
        assert!(shown.status == 200 && !shown.text.contains("hunter2") && !shown.text.contains("tenant-7"), "{route}");
    }
}
