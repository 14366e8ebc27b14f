//! What it costs when many watch, read or upload at once, beside what it costs with one or none.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::jobs::{self, deploy, peak_megabytes, processor_seconds};
use crate::support::{Consul, Proxy, Repository, Server};
use crate::workload;

const STREAMS: usize = 1000;
const READERS: usize = 12;
const FOLLOWERS: usize = 200;
const UPLOADS: usize = 8;

pub async fn run() {
    let consul = Consul::start_durable().await;
    println!("\n| Load | Cost | Compared with |\n|---|---|---|");
    streams(&consul).await;
    readers(&consul).await;
    uploads(&consul).await;
    push(&consul).await;
    busy_prefix(&consul).await;
}

async fn streams(consul: &Consul) {
    let server = start(consul).await;
    let mut revisions = 0..;
    let mut cost = async || {
        let before = processor_seconds(&server);
        for revision in revisions.by_ref().take(100) {
            deploy(&server, "flat", config(workload::keys(10, revision).collect())).await;
        }
        (processor_seconds(&server) - before) * 10.0
    };
    let alone = cost().await;
    for _ in 0..STREAMS {
        let mut stream = server.request(Method::GET, "/v1/events").send().await.unwrap().error_for_status().unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = stream.chunk().await {} });
    }
    println!("| An apply, with {STREAMS} event streams | {:.0} ms of CPU | {alone:.0} ms with none |", cost().await);
}

async fn readers(consul: &Consul) {
    let mut server = start(consul).await;
    let keys = (0..10_000).map(|number| (number.to_string(), format!("{number:05000}")));
    deploy(&server, "flat", config(keys.collect())).await;
    server.patch("/v1/workspaces/flat/settings", json!({"on_drift": "off"})).await.ok();
    for route in ["state/keys", "drift"] {
        let (path, mut peaks) = (format!("/v1/workspaces/flat/{route}"), Vec::new());
        for readers in [READERS, 1] {
            server.restart().await;
            join_all((0..readers).map(async |_| server.get(&path).await.ok())).await;
            peaks.push(peak_megabytes(&server));
        }
        println!(
            "| {READERS} readers of `{route}`, for 50 MB | {} MB of memory | {} MB with one |",
            peaks[0], peaks[1]
        );
    }
}

async fn uploads(consul: &Consul) {
    let body = bytes::Bytes::from(format!(r#"{{"format": "kv", "keys": {{"a": "{}"#, "x".repeat(100_000_000)));
    let mut peaks = Vec::new();
    for uploads in [UPLOADS, 1] {
        let server = start(consul).await;
        join_all(
            (0..uploads).map(|_| server.request(Method::PUT, "/v1/workspaces/flat/config").body(body.clone()).send()),
        )
        .await;
        peaks.push(peak_megabytes(&server));
    }
    println!("| {UPLOADS} invalid uploads of 100 MB | {} MB of memory | {} MB with one |", peaks[0], peaks[1]);
}

async fn push(consul: &Consul) {
    let (server, repository) = (start(consul).await, Repository::init());
    let paths: Vec<String> = (0..10_000).map(|number| format!("w{}/{number}", number % FOLLOWERS)).collect();
    repository.commit("Start", &Vec::from_iter(paths.iter().map(|path| (&**path, &**path))));
    server
        .put("/v1/repositories/r", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    let mut costs = Vec::new();
    for followers in [0..1, 1..FOLLOWERS] {
        for name in followers.map(|number| format!("w{number}")) {
            let source = json!({"repository": "r", "format": "tree", "root": name, "prefix": format!("{name}/")});
            server.post("/v1/workspaces", json!({"name": name, "settings": {"source": source}})).await.ok();
        }
        let sync = async || {
            server.post("/v1/repositories/r/sync?wait=300", json!({})).await.ok();
            for plan in server.items("/v1/workspaces/w0/plans?status=planning").await {
                server.settled(&plan).await;
            }
        };
        sync().await;
        // For the first plans of the others.
        tokio::time::sleep(Duration::from_secs(5)).await;
        let before = processor_seconds(&server);
        for _ in 0..10 {
            repository.commit("Change", &[("w0/0", &fastrand::u64(..).to_string())]);
            sync().await;
        }
        costs.push((processor_seconds(&server) - before) * 100.0);
    }
    println!(
        "| A push to one of {FOLLOWERS} workspaces, in 10,000 files | {:.0} ms of CPU | {:.0} ms with one workspace |",
        costs[1], costs[0]
    );
}

async fn busy_prefix(consul: &Consul) {
    consul.wipe().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    server.post("/v1/workspaces", json!({"name": "flat", "settings": {"ignore": ["flat/busy"]}})).await.ok();
    deploy(&server, "flat", config(workload::keys(10_000, 0).collect())).await;
    // The look that follows an apply is not this load's.
    tokio::time::sleep(Duration::from_secs(2)).await;
    proxy.take_answered_bytes();
    for second in 0..30 {
        consul.put("flat/busy", second.to_string()).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let total = proxy.take_answered_bytes() as f64 / 1e6;
    let once = reqwest::get(format!("http://{}/v1/kv/flat/?recurse", consul.address())).await.unwrap();
    let once = once.bytes().await.unwrap().len() as f64 / 1e6;
    println!(
        "| An ignored key is written each second for 30 s | {total:.1} MB from Consul | {once:.1} MB for one read |"
    );
}

async fn start(consul: &Consul) -> Server {
    consul.wipe().await;
    let server = jobs::start(consul, None).await;
    server.post("/v1/workspaces", json!({"name": "flat"})).await.ok();
    server
}

fn config(keys: Value) -> String {
    json!({"format": "kv", "prefixes": {"flat/": keys}}).to_string()
}
