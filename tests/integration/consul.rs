//! Consul's limits, and Enterprise's namespaces.

use serde_json::{Value, json};

use crate::support::{
    APP, Action, Consul, Fault, Postgres, Rig, Seen, Server, codes, create_app, eventually, numbered, owning,
};

#[tokio::test]
async fn what_consul_would_refuse_as_too_large_fails_the_plan_and_not_the_apply() {
    let mut one_large = numbered(100, "small");
    one_large["app/z"] = json!("x".repeat(530_000));
    let many = numbered(6, &"x".repeat(80_000));
    for (limits, keys, is_taken) in [
        (json!({"txn_max_req_len": 1 << 20}), &one_large, false),
        (json!({}), &many, false),
        (json!({"txn_max_req_len": 1 << 20, "kv_max_value_size": 1 << 20}), &one_large, true),
    ] {
        let consul = Consul::start_with(json!({"limits": limits})).await;
        let server = Server::configure(&consul.address()).env("KVPLAN_TXN_MAX_REQ_LEN", "1048576").run().await;
        create_app(&server).await;
        if is_taken {
            server.applied(keys).await;
            assert!(consul.keys().await == *keys);
            continue;
        }
        server.put(&format!("{APP}/config"), owning(keys)).await.ok();
        let plan = server.plan("app", json!({})).await;
        assert_eq!((&plan["status"], codes(&plan)), (&json!("errored"), vec!["value_too_large"]));
        assert!(plan["diagnostics"][0]["detail"].as_str().unwrap().contains("kv_max_value_size"));
        assert!(consul.entries_under("").await.is_empty());
    }
}

/// Enterprise cannot run here, so a proxy notes the names and takes them off for the community edition.
#[tokio::test]
async fn the_clusters_namespace_holds_the_marker_and_the_keys() {
    let rig = Rig::start_with(|server| server.env("CONSUL_NAMESPACE", "team").env("CONSUL_PARTITION", "eu")).await;
    rig.put(&format!("{APP}/config"), owning(&numbered(2, "v"))).await.ok();
    assert_eq!(codes(&rig.plan("app", json!({})).await), ["unsupported"]);

    rig.proxy.rule(|_| Some(Fault::Before(Action::Rewrite(without_names))));
    rig.applied(&numbered(2, "v")).await;
    let requests = rig.proxy.requests();
    assert!(requests.iter().any(Seen::is_fence));
    for seen in requests {
        assert!(!seen.target.starts_with("/v1/kv/") || seen.target.ends_with("&ns=team&partition=eu"), "{seen:?}");
        for operation in seen.json().as_array().into_iter().flatten().filter_map(|operation| operation.get("KV")) {
            assert_eq!([&operation["Namespace"], &operation["Partition"]], ["team", "eu"]);
        }
    }

    let mut cluster = json!({"address": rig.proxy.address(), "namespace": "team", "partition": "eu"});
    assert_eq!(rig.put("/v1/clusters/eu", cluster.clone()).await.ok()["namespace"], "team");
    rig.post("/v1/workspaces", json!({"name": "web", "settings": {"cluster": "eu"}})).await.ok();
    cluster["partition"] = Value::Null;
    rig.put("/v1/clusters/eu", cluster).await.problem(409, "cluster_in_use");
}

fn without_names(seen: &mut Seen) {
    seen.target = seen.target.replace("&ns=team", "").replace("&partition=eu", "");
    seen.body = String::from_utf8_lossy(&seen.body).replace(r#","Partition":"eu""#, "").into();
}

#[tokio::test]
async fn the_place_of_the_markers_is_fixed_by_the_first_apply_until_no_workspace_has_one() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let with = |name: &str, value: &str| Server::configure(&consul.address()).on_postgres(&url).env(name, value);
    let first = with("KVPLAN_FENCE_PREFIX", "fences/").run().await;
    let mut second = with("KVPLAN_FENCE_PREFIX", "others/").run().await;
    second.terminate().await;
    first.workspace("web", json!({"format": "kv", "keys": {"web/a": "1"}})).await;
    first.converge("web").await;

    let said = second.refusal().await;
    assert!(said.contains(r#"KVPLAN_FENCE_PREFIX is "others/", and was "fences/""#), "{said}");
    for name in ["CONSUL_NAMESPACE", "CONSUL_PARTITION"] {
        let said = with(name, "team").env("KVPLAN_FENCE_PREFIX", "fences/").refusal().await;
        assert!(said.contains(name) && !said.contains("KVPLAN_FENCE_PREFIX"), "{said}");
    }
    with("CONSUL_NAMESPACE", "default").env("KVPLAN_FENCE_PREFIX", "fences/").run().await.terminate().await;

    first.delete("/v1/workspaces/web?forget=true").await.ok();
    eventually("the marker to go", async || consul.entries_under("fences/").await.is_empty().then_some(())).await;
    let mut moved = with("KVPLAN_FENCE_PREFIX", "others/").run().await;
    // The first server was running when the place was given up, so only its next apply finds out.
    first.pause();
    moved.workspace("api", json!({"format": "kv", "keys": {"api/a": "1"}})).await;
    moved.converge("api").await;
    moved.terminate().await;
    first.resume();
    first.workspace("db", json!({"format": "kv", "keys": {"db/a": "1"}})).await;
    let failed = first.apply(&first.plan("db", json!({})).await).await;
    assert!(failed["status"] == "failed" && failed.to_string().contains("KVPLAN_FENCE_PREFIX"), "{failed}");
    assert!(consul.entries_under("fences/").await.is_empty());
}
