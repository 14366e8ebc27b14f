//! Two servers on one Postgres.

use serde_json::json;

use super::assert_applied;
use crate::support::{
    APP, Action, Api, Consul, Fault, Gate, Postgres, Proxy, Seen, Server, create_app, eventually, numbered,
};

/// Each server has a proxy of its own, which tells which of them has an apply.
struct Replicas {
    servers: [Server; 2],
    proxies: [Proxy; 2],
    postgres: Postgres,
    consul: Consul,
}

impl Replicas {
    /// Both start at once on an empty database, and so race to migrate it.
    async fn start() -> Self {
        let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start_durable());
        let url = postgres.create_database().await;
        let proxies = [Proxy::start(&consul.address()).await, Proxy::start(&consul.address()).await];
        let run = |proxy: &Proxy| {
            Server::configure(&proxy.address())
                .on_postgres(&url)
                .env("KVPLAN_LEASE_SECONDS", "3")
                .env("KVPLAN_PUBLIC_URL", "https://kvplan.example")
                .run()
        };
        let servers: [Server; 2] = tokio::join!(run(&proxies[0]), run(&proxies[1])).into();
        create_app(&servers[0]).await;
        Self { servers, proxies, postgres, consul }
    }

    /// Starts the apply and holds its second batch. Returns the gate, the server that has the apply, and the other.
    async fn hold_midway(&self, plan: &serde_json::Value) -> (Gate, usize, usize) {
        let gate = Gate::default();
        for proxy in &self.proxies {
            proxy.take_requests();
            proxy.nth(2, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
        }
        self.servers[0].act(plan, "apply").await.ok();
        gate.reached().await;
        self.proxies.iter().for_each(Proxy::clear_rules);
        let holder = self.proxies.iter().position(|proxy| proxy.requests().iter().any(Seen::is_batch)).unwrap();
        (gate, holder, 1 - holder)
    }
}

#[tokio::test]
async fn any_server_answers_and_a_wait_wakes_across_them() {
    let replicas = Replicas::start().await;
    let keys = numbered(200, "new");
    let plan = replicas.servers[1].approved(&keys).await;
    let (gate, _, other) = replicas.hold_midway(&plan).await;
    let other = &replicas.servers[other];
    other.get(&Api::plan_path(&plan, "?wait=0")).await.with_status(202);

    let (woken, ()) = tokio::join!(other.settled(&plan), gate.release());

    assert_eq!(woken["status"], "applied");
    assert_applied(other, &replicas.consul, &plan, &keys).await;
}

#[tokio::test]
async fn another_server_finishes_the_apply_of_one_that_died() {
    let mut replicas = Replicas::start().await;
    let keys = numbered(200, "new");
    let plan = replicas.servers[0].approved(&keys).await;
    let (gate, holder, other) = replicas.hold_midway(&plan).await;

    replicas.servers[holder].kill();
    gate.release().await;

    assert_applied(&replicas.servers[other], &replicas.consul, &plan, &keys).await;
}

#[tokio::test]
async fn a_paused_server_that_wakes_can_write_nothing() {
    let replicas = Replicas::start().await;
    let keys = numbered(200, "new");
    let plan = replicas.servers[0].approved(&keys).await;
    let (gate, holder, other) = replicas.hold_midway(&plan).await;
    let (paused, other) = (&replicas.servers[holder], &replicas.servers[other]);

    paused.pause();
    assert_applied(other, &replicas.consul, &plan, &keys).await;
    // With the keys gone again, only the fence stands between the old batches and Consul.
    other.applied(&json!({})).await;
    let (in_consul, in_database) =
        (replicas.consul.entries_under("").await, other.items(&format!("{APP}/plans")).await);
    gate.release().await;
    paused.resume();

    let has_noticed = async || paused.get("/metrics").await.text.contains(r#"kind="apply",outcome="lease_lost""#);
    eventually("the server to find its lease gone", async || has_noticed().await.then_some(())).await;
    assert_eq!(replicas.consul.entries_under("").await, in_consul);
    assert_eq!(paused.items(&format!("{APP}/plans")).await, in_database);
    assert_eq!(paused.state().await, json!({}));
}

#[tokio::test]
async fn postgres_is_restarted_midway() {
    let mut replicas = Replicas::start().await;
    let keys = numbered(200, "new");
    let plan = replicas.servers[0].approved(&keys).await;
    let (gate, holder, _) = replicas.hold_midway(&plan).await;
    let server = &replicas.servers[holder];

    replicas.postgres.stop().await;
    gate.release().await;
    server.get("/healthz").await.ok();
    server.get("/readyz").await.problem(503, "not_ready");
    let refused = server.get(APP).await;
    assert!(refused.headers.contains_key("retry-after"));
    refused.problem(503, "database_unavailable");
    replicas.postgres.restart().await;

    let is_done = async || server.get(&Api::plan_path(&plan, "")).await.json["status"] == "applied";
    eventually("the apply to end", async || is_done().await.then_some(())).await;
    assert_applied(server, &replicas.consul, &plan, &keys).await;
}
