//! A thousand watched workspaces, fifty clients that deploy without a pause, and one large workspace beside them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use crate::jobs::{self, deploy};
use crate::support::{Api, Consul, Postgres};
use crate::{percentile, seconds, workload};

const WORKSPACES: usize = 1000;
const CLIENTS: usize = 50;
const LARGE: usize = 100_000;
const LENGTH: Duration = Duration::from_secs(60);

/// Any error ends the run.
pub async fn run(database: &str, postgres: Option<&Postgres>) {
    let consul = Consul::start_durable().await;
    let server = jobs::start(&consul, postgres).await;
    let own = |client| (client..WORKSPACES).step_by(CLIENTS);
    join_all((0..CLIENTS).map(async |client| {
        for number in own(client) {
            server.post("/v1/workspaces", json!({"name": format!("team-{number}")})).await.ok();
            deploy_small(&server, number, 0).await;
        }
    }))
    .await;
    server.post("/v1/workspaces", json!({"name": "flat"})).await.ok();
    let large = [0, 1].map(|revision| jobs::body(&workload::flat(LARGE, revision)));

    let (start, most_connections) = (Instant::now(), Cell::new(0));
    let running = || (1..).take_while(|_| start.elapsed() < LENGTH);
    let clients = join_all((0..CLIENTS).map(async |client| {
        let mut times = Vec::new();
        for (revision, number) in running().zip(own(client).cycle()) {
            times.push(seconds(deploy_small(&server, number, revision)).await);
        }
        times
    }));
    let large_client = async {
        let mut times = Vec::new();
        for revision in running() {
            times.push(seconds(deploy(&server, "flat", large[revision % 2].clone())).await);
        }
        times
    };
    let count_connections = async {
        for _ in running() {
            most_connections.set(most_connections.get().max(connections_to(&consul)));
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let (small, large, ()) = tokio::join!(clients, large_client, count_connections);

    let small = small.concat();
    let [median, slow, slowest] = [50, 99, 100].map(|percent| percentile(small.clone(), percent));
    println!(
        "\nThe crowd, on {database}: {} small deploys, no error; median {median:.2} s, 99th percentile {slow:.2} s, slowest \
         {slowest:.2} s; {} large deploys, the first in {:.1} s; at most {} connections to Consul; {} MB.",
        small.len(),
        large.len(),
        large[0],
        most_connections.get(),
        jobs::peak_megabytes(&server),
    );
}

async fn deploy_small(api: &Api, number: usize, revision: usize) {
    let keys: serde_json::Value = workload::keys(10, revision).collect();
    let config = json!({"format": "kv", "prefixes": {format!("teams/{number}/"): keys}});
    deploy(api, &format!("team-{number}"), config.to_string()).await;
}

/// As Consul counts them: the sockets that it has accepted and not closed. Only kvplan talks to it.
fn connections_to(consul: &Consul) -> usize {
    let port: u16 = consul.address().rsplit_once(':').unwrap().1.parse().unwrap();
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let sockets = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    // 01 is ESTABLISHED, and 08 is CLOSE_WAIT.
    sockets.filter(|fields| fields[1].ends_with(&format!(":{port:04X}")) && matches!(fields[3], "01" | "08")).count()
}
