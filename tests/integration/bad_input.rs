//! Requests that are wrong get an error that names the cause, and change nothing.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{APP, Api, Reply, Rig, codes, owning};

async fn send(api: &Api, method: Method, path: &str, body: impl Into<reqwest::Body>) -> Reply {
    Reply::of(api.request(method, path).body(body)).await
}

#[tokio::test]
async fn a_wrong_configuration_is_named_and_not_stored() {
    let rig = Rig::start().await;
    let deep = format!(r#"{{"format": "kv", "keys": {{"a": {}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (body, named) in [
        (r#"{"format": "kv", "keys": {"a": }}"#, "line"),
        (r#"{"format": "kv", "key": {}}"#, "keys"),
        (r#"{"format": "xml"}"#, "xml"),
        (r#"{"keys": {}}"#, "format"),
        (r#"{"format": "kv", "keys": {"twice": "1", "twice": "2"}}"#, "twice"),
        (r#"{"format": "kv", "keys": {"a//b": "1"}}"#, "invalid_path"),
        (r#"{"format": "kv", "keys": {"hidden": {"sensitive": true}}}"#, "hidden"),
        (r#"{"format": "kv", "keys": {"a": {"base64": "%%"}}}"#, "base64"),
        (r#"{"format": "kv", "keys": {"a": {"value": "1", "flags": -1}}}"#, "flags"),
        (&deep, "KVPLAN_MAX_NESTING"),
    ] {
        let reply = send(&rig, Method::PUT, &format!("{APP}/config"), body.to_owned()).await;
        assert!(matches!(reply.status, 400 | 413 | 422) && reply.text.contains(named), "{body:.80}: {}", reply.text);
    }
    assert!(rig.items(&format!("{APP}/configs")).await.is_empty());
}

#[tokio::test]
async fn a_wrong_request_is_a_problem_with_a_code() {
    let rig = Rig::start().await;
    let plans = format!("{APP}/plans");
    for (method, path, body, status, named) in [
        (Method::GET, "/v1/nothing", "", 404, "route"),
        (Method::PUT, "/v1/workspaces", "", 405, "method"),
        (Method::GET, "/v1/workspaces/other", "", 404, "other"),
        (Method::GET, "/v1/workspaces/%00", "", 404, "workspace"),
        (Method::GET, "/v1/plans/17", "", 404, "17"),
        (Method::GET, "/v1/workspaces?limit=1001", "", 400, "limit"),
        (Method::GET, "/v1/workspaces?cursor=%25", "", 400, "cursor"),
        (Method::POST, "/v1/workspaces", r#"{"name": "app"}"#, 409, "app"),
        (Method::POST, "/v1/workspaces", r#"{"name": "a/b"}"#, 422, "name"),
        (Method::POST, "/v1/workspaces", r#"{"name": "a", "name": "b"}"#, 422, "name"),
        (Method::POST, "/v1/workspaces", "{", 400, "line 1"),
        (Method::POST, &plans, r#"{"adopts": true}"#, 422, "adopts"),
        (Method::POST, &plans, r#"{"mode": "gently"}"#, 422, "mode"),
        (Method::POST, &plans, "", 409, "no configuration"),
        (Method::POST, &format!("{plans}?wait=soon"), "", 400, "wait"),
        (Method::POST, &format!("{plans}?speculative=true"), "", 400, "speculative"),
        (Method::GET, &format!("{APP}/variables/a"), "", 405, "method GET"),
        (Method::PATCH, &format!("{APP}/settings"), r#"{"auto_apply": true}"#, 422, "auto_apply: expected one of"),
        (Method::PATCH, &format!("{APP}/settings"), r#"{"ignore": "a"}"#, 422, "ignore: expected a list"),
        (Method::PATCH, &format!("{APP}/settings"), r#"{"required_approvals": -1}"#, 422, "whole number"),
    ] {
        let reply = send(&rig, method, path, body).await;
        assert!(reply.status == status && reply.text.contains(named), "{path} {body}: {}", reply.text);
        assert_eq!(reply.headers["content-type"], "application/problem+json");
        assert!(reply.json["code"].is_string() && reply.headers.contains_key("x-request-id"));
    }
    assert_eq!(rig.items("/v1/workspaces").await.len(), 1);
}

#[tokio::test]
async fn a_body_is_read_as_people_send_it() {
    let rig = Rig::start().await;
    let body = "\u{feff}{\"format\": \"kv\",\r\n \"keys\": {\"a\": 1.50}}\r\n";
    let as_form =
        rig.request(Method::PUT, &format!("{APP}/config")).header("content-type", "application/x-www-form-urlencoded");
    Reply::of(as_form.body(body)).await.ok();
    send(&rig, Method::POST, "/v1/workspaces", "\u{feff}{\"name\": \"other\"}").await.ok();

    rig.converge("app").await;

    assert_eq!(rig.consul.keys().await, json!({"a": "1.50"}));
}

#[tokio::test]
async fn what_is_too_large_names_its_limit() {
    let rig = Rig::start_with(|server| server.env("KVPLAN_MAX_BODY_BYTES", "1000000")).await;
    let with_value = |bytes| owning(&json!({"app/small": "1", "app/large": "x".repeat(bytes)}));

    let refusal = rig.put(&format!("{APP}/config"), with_value(2_000_000)).await.problem(413, "limit_exceeded");
    assert!(refusal.to_string().contains("KVPLAN_MAX_BODY_BYTES"), "{refusal}");

    rig.put(&format!("{APP}/config"), with_value(500_000)).await.ok();
    let plan = rig.plan("app", json!({})).await;
    assert_eq!(codes(&plan), ["value_too_large"]);
    assert!(["app/large", "txn_max_req_len"].iter().all(|named| plan.to_string().contains(named)), "{plan}");
    assert_eq!(rig.consul.keys().await, json!({}));
}

#[tokio::test]
async fn a_value_counts_once_for_each_key_that_shares_it() {
    let rig = Rig::start().await;
    let terraform = r#"
        locals { large = format("%300000s", "") }
        resource "consul_keys" "many" {
          count = 20000
          key {
            path  = "app/${count.index}"
            value = local.large
          }
        }"#;
    let datacenters = Vec::from_iter((0..100).map(|number| format!("dc{number}")));
    let keys = Value::from_iter((0..10).map(|number| (format!("app/{number}"), "x".repeat(300_000))));
    for config in [
        json!({"format": "terraform", "files": {"main.tf": terraform}}),
        json!({"format": "kv", "datacenters": datacenters, "keys": keys}),
    ] {
        rig.put(&format!("{APP}/config"), config).await.ok();
        let plan = rig.plan("app", json!({})).await;
        assert_eq!(codes(&plan), ["limit_exceeded"]);
        assert!(plan.to_string().contains("the declared keys hold"), "{plan}");
    }
}

#[tokio::test]
async fn every_route_refuses_an_unknown_query_parameter() {
    let rig = Rig::start().await;
    let document = rig.get("/openapi.json").await.ok();
    let placeholder = regex::Regex::new(r"\{\w+\}").unwrap();
    for (route, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let path = format!("{}?unheard=1", placeholder.replace_all(route, "app"));
            let reply = send(&rig, method.to_uppercase().parse().unwrap(), &path, "").await;
            let is_refused = reply.status == 400 && reply.text.contains("unheard");
            assert_eq!(is_refused, operation["operationId"] != "deliver", "{method} {path}: {}", reply.text);
        }
    }
    for (query, near) in [("dc=dc2", "datacenter"), ("prefx=a/", "prefix")] {
        let problem = rig.get(&format!("{APP}/export?{query}")).await.problem(400, "bad_request");
        assert!(problem["detail"].as_str().unwrap().contains(&format!("did you mean {near:?}")), "{problem}");
    }
}
