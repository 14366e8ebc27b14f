//! kvplan's jobs, through its API, on a new server.

use reqwest::Method;
use serde_json::json;

use crate::support::{Api, Consul, Postgres, Reply, Server};
use crate::workload::{self, Files, Job};
use crate::{Times, median_of_five, seconds};

/// The times, and the server's peak memory in megabytes.
pub async fn run(consul: &Consul, postgres: Option<&Postgres>, keys: usize, with_modules: bool) -> (Times, usize) {
    consul.wipe().await;
    let server = start(consul, postgres).await;
    let [first, second] = [0, 1].map(|revision| body(&workload::flat(keys, revision)));
    server.post("/v1/workspaces", json!({"name": "flat"})).await.ok();
    let mut times = Times::from([
        (Job::FirstApply, seconds(deploy(&server, "flat", first)).await),
        (Job::FirstReplan, seconds(replan(&server, "flat")).await),
        (Job::Replan, median_of_five(async || replan(&server, "flat").await).await),
        (Job::OneChange, seconds(deploy(&server, "flat", second)).await),
    ]);
    assert_eq!(consul.entries().await.len(), keys);
    if with_modules {
        server.post("/v1/workspaces", json!({"name": "modules"})).await.ok();
        deploy(&server, "modules", body(&workload::modules())).await;
        times.insert(Job::Modules, median_of_five(async || replan(&server, "modules").await).await);
    }
    (times, peak_megabytes(&server))
}

pub async fn start(consul: &Consul, postgres: Option<&Postgres>) -> Server {
    let server = Server::configure(&consul.address());
    match postgres {
        Some(postgres) => server.on_postgres(&postgres.create_database().await).run().await,
        None => server.run().await,
    }
}

pub fn body(files: &Files) -> String {
    json!({"format": "terraform", "files": files}).to_string()
}

/// Upload, plan, approval and apply.
pub async fn deploy(api: &Api, workspace: &str, config: String) {
    Reply::of(api.request(Method::PUT, &format!("/v1/workspaces/{workspace}/config")).body(config)).await.ok();
    let plan = api.post(&format!("/v1/workspaces/{workspace}/plans?wait=300"), json!({})).await.ok();
    api.act(&plan, "approve").await.ok();
    assert_eq!(api.act(&plan, "apply?wait=300").await.ok()["status"], "applied");
}

pub async fn replan(api: &Api, workspace: &str) {
    assert_eq!(
        api.post(&format!("/v1/workspaces/{workspace}/plans?wait=300"), json!({})).await.ok()["status"],
        "no_changes"
    );
}

pub fn peak_megabytes(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).expect("this is Linux");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok());
    peak.unwrap() / 1024
}

pub fn processor_seconds(server: &Server) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", server.process.id())).expect("this is Linux");
    // User time and system time, with those of git, in hundredths of a second.
    status.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

pub async fn until_gauge(api: &Api, name: &str, value: usize) {
    let wanted = format!("{name} {value}");
    while api.get("/metrics").await.text.lines().all(|line| line != wanted) {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
