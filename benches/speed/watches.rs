//! An override beside many watches, and beside a stage whose Prometheus hangs. Consul is 100 ms away.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::jobs::until_gauge;
use crate::support::{Action, Api, Consul, Fault, Proxy, Server};
use crate::{median_of_five, seconds};

const SERVICES: usize = 20;

pub async fn run() {
    let consul = Consul::start_durable().await;
    for service in (0..SERVICES).map(|number| format!("service-{number}")) {
        let instance = json!({"Node": "elsewhere", "Address": "127.0.0.1", "Service": {"Service": service}});
        consul.call(Method::PUT, "catalog/register", Some(instance)).await;
    }
    let prometheus = Proxy::start(&consul.address()).await;
    prometheus.rule(|_| Some(Fault::Before(Action::Delay(Duration::from_secs(3600)))));
    let url = format!("http://{}", prometheus.address());

    println!("\n| Beside | An override takes | Alone |\n|---|---|---|");
    for count in [40, 400] {
        let verify = |number: usize| json!({"services": [format!("service-{}", number % SERVICES)], "seconds": 3600});
        let (server, _proxy, alone) = start(&consul, count, verify).await;
        roll_out(&server).await;
        until_gauge(&server, "kvplan_managed_keys", count + 1).await;
        let beside = median_of_five(async || set_override(&server).await).await;
        println!("| {count} watches | {beside:.2} s | {alone:.2} s |");
    }
    for count in [16, 160] {
        let verify = |number: usize| json!({"prometheus": [{"url": url, "query": format!("up == {number}")}]});
        let (server, _proxy, alone) = start(&consul, count, verify).await;
        prometheus.take_requests();
        roll_out(&server).await;
        prometheus.request(|_| true).await;
        let beside = seconds(set_override(&server)).await;
        println!("| A stage of {count}, whose Prometheus hangs | {beside:.2} s | {alone:.2} s |");
    }
}

/// So many workspaces wait to be applied. Also returns the seconds that an override takes before that.
async fn start(consul: &Consul, count: usize, verify: impl Fn(usize) -> Value) -> (Server, Proxy, f64) {
    consul.wipe().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    let create = async |name: String, verify: Value| {
        let config = json!({"format": "kv", "prefixes": {format!("{name}/"): {"a": 1}}});
        let settings = json!({"required_approvals": 0, "verify": verify});
        server.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
    };
    create("other".to_owned(), Value::Null).await;
    server.converge("other").await;
    join_all((0..count).map(|number| create(format!("w-{number}"), verify(number)))).await;
    proxy.rule(|_| Some(Fault::Before(Action::Delay(Duration::from_millis(100)))));
    let alone = median_of_five(async || set_override(&server).await).await;
    (server, proxy, alone)
}

async fn roll_out(api: &Api) {
    let rollout = api.post("/v1/rollouts?wait=300", json!({"workspaces": ["w-*"]})).await.ok();
    api.post(&format!("/v1/rollouts/{}/start", rollout["id"].as_str().unwrap()), json!({})).await.ok();
}

async fn set_override(api: &Api) {
    let plan = api.plan("other", json!({"set": {"other/a": fastrand::u64(..).to_string()}})).await;
    assert_eq!(api.act(&plan, "apply?wait=300").await.ok()["status"], "applied");
}
