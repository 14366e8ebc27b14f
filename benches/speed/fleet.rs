//! What must not grow with the fleet or with its past, each at a size and at ten times that size.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::jobs::{self, deploy, processor_seconds};
use crate::median_of_five;
use crate::support::{ADMIN_TOKEN, Api, Consul, Postgres, Repository, Server, Visitor};

const LOADS: usize = 10;

/// The overview, a rollout's page, and a rollout that waits out a freeze.
pub async fn pages() {
    let (consul, postgres) = tokio::join!(Consul::start_durable(), Postgres::start_durable());
    println!(
        "\n| Workspaces | Database | Overview, with approved plans | The same, in one rollout | That rollout's page \
         | CPU at rest | While it waits out a freeze |\n|---|---|---|---|---|---|---|"
    );
    for size in [500, 5000] {
        for (name, database) in [("SQLite", None), ("Postgres", Some(&postgres))] {
            let server = jobs::start(&consul, database).await;
            // A rollout does not start while its first stage is frozen, so one workspace goes before the freeze.
            let first = |value: u32| json!({"format": "kv", "keys": {"first": value}});
            consul.wipe().await;
            server.post("/v1/workspaces", json!({"name": "first", "settings": {"required_approvals": 0}})).await.ok();
            deploy(&server, "first", first(1).to_string()).await;
            for_each_workspace(size, async |stage, service| {
                let after = if stage == "prod" { json!([format!("staging-{service}")]) } else { json!(["first"]) };
                let config = json!({"format": "kv", "prefixes": {format!("{stage}/{service}/"): {"port": 1}}});
                let settings = json!({"required_approvals": 0, "after": after});
                let name = format!("{stage}-{service}");
                server.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
                assert_eq!(server.plan(&name, json!({})).await["status"], "approved");
            })
            .await;
            let visitor = server.sign_in(ADMIN_TOKEN).await;
            let overview = cost_of_page(&server, &visitor, "/").await;
            server.put("/v1/workspaces/first/config", first(2)).await.ok();
            let rollout = server.post("/v1/rollouts?wait=300", json!({"workspaces": ["*"]})).await.ok();
            assert_eq!(rollout["status"], "planned");
            let path = format!("/rollouts/{}", rollout["id"].as_str().unwrap());
            let with_rollout = cost_of_page(&server, &visitor, "/").await;
            let page = cost_of_page(&server, &visitor, &path).await;

            let freeze = json!({"workspaces": ["*-*"], "freezes": [{"reason": "Sale", "to": "2100-01-01T00:00:00Z"}]});
            server.put("/v1/policies/sale", freeze).await.ok();
            until_no_job_waits(&server).await;
            let at_rest = share_of_a_core(&server).await;
            assert_eq!(server.post(&format!("/v1{path}/start"), json!({})).await.ok()["status"], "running");
            let frozen = share_of_a_core(&server).await;
            println!("| {size} | {name} | {overview} | {with_rollout} | {page} | {at_rest:.2}% | {frozen:.2}% |");
        }
    }
}

/// Postgres counts the statements, with `BEGIN` and `COMMIT`.
pub async fn push() {
    let (consul, mut postgres) = tokio::join!(Consul::start_durable(), Postgres::start_durable());
    postgres.set("shared_preload_libraries", "pg_stat_statements").await;
    postgres.stop().await;
    postgres.restart().await;
    println!(
        "\n| Workspaces | Queries for a push that changes all | For applying them, as one stage \
         | CPU for that push | For one that deletes a key from each |\n|---|---|---|---|---|"
    );
    for size in [120, 1200] {
        consul.wipe().await;
        let (url, repository) = (postgres.create_database().await, Repository::init());
        let server = Server::configure(&consul.address()).on_postgres(&url).run().await;
        let mut database = PgConnection::connect(&url).await.unwrap();
        sqlx::query("CREATE EXTENSION pg_stat_statements").execute(&mut database).await.unwrap();
        repository.commit("First", &[("app.yaml", "host: db\nport: 1\n")]);
        let remote = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "unused"});
        server.put("/v1/repositories/infra", remote).await.ok();
        // One workspace before the others makes each push a rollout.
        for_each_workspace(size, async |stage, service| {
            let source = json!({"repository": "infra", "format": "tree", "prefix": format!("{stage}/{service}/"), "expand": true});
            let is_first = (stage, service) == ("staging", 0);
            let after = if is_first { json!([]) } else { json!(["staging-0"]) };
            let settings = json!({"required_approvals": 0, "after": after, "source": source});
            server.post("/v1/workspaces", json!({"name": format!("{stage}-{service}"), "settings": settings})).await.ok();
        })
        .await;
        let sync = async || {
            server.post("/v1/repositories/infra/sync?wait=300", json!({})).await.ok();
            until_no_job_waits(&server).await;
        };
        let roll_out = async |rollout: &Value| {
            let start = format!("/v1/rollouts/{}/start?wait=300", rollout["id"].as_str().unwrap());
            assert_eq!(server.post(&start, json!({})).await.ok()["status"], "done");
            until_no_job_waits(&server).await;
        };
        sync().await;
        roll_out(&server.post("/v1/rollouts?wait=300", json!({"workspaces": ["*"]})).await.ok()).await;

        repository.commit("Second", &[("app.yaml", "host: db\nport: 2\n")]);
        let before = processor_seconds(&server);
        let of_push = queries(&mut database, sync()).await;
        let of_changing = processor_seconds(&server) - before;
        let rollout = server.get("/v1/rollouts?limit=1").await.ok()["items"][0].take();
        let of_stage = queries(&mut database, roll_out(&rollout)).await;

        repository.commit("Third", &[("app.yaml", "port: 2\n")]);
        let before = processor_seconds(&server);
        sync().await;
        let of_deleting = processor_seconds(&server) - before;
        println!("| {size} | {of_push} | {of_stage} | {of_changing:.1} s | {of_deleting:.1} s |");
    }
}

pub async fn history() {
    let consul = Consul::start_durable().await;
    let server = jobs::start(&consul, None).await;
    server.post("/v1/workspaces", json!({"name": "busy"})).await.ok();
    println!("\n| Applies | The history of a key that only the first has changed |\n|---|---|");
    for apply in 1..=3000 {
        deploy(&server, "busy", json!({"format": "kv", "keys": {"still": 0, "moving": apply}}).to_string()).await;
        if apply == 300 || apply == 3000 {
            let read = async || assert_eq!(server.items("/v1/workspaces/busy/history?path=still").await.len(), 1);
            println!("| {apply} | {:.1} ms |", median_of_five(read).await * 1000.0);
        }
    }
}

/// Half are of the stage `staging`, and those come first.
async fn for_each_workspace(size: usize, make: impl AsyncFn(&str, usize)) {
    for stage in ["staging", "prod"] {
        make(stage, 0).await;
        join_all((1..=8).map(async |client| {
            for service in (client..size / 2).step_by(8) {
                make(stage, service).await;
            }
        }))
        .await;
    }
}

async fn cost_of_page(server: &Server, visitor: &Visitor, path: &str) -> String {
    until_no_job_waits(server).await;
    let before = processor_seconds(server);
    let mut bytes = 0;
    for _ in 0..LOADS {
        bytes = visitor.page(path).await.len();
    }
    format!("{:.3} s of CPU, {} KB", (processor_seconds(server) - before) / LOADS as f64, bytes / 1000)
}

/// In percent. It lasts as long as the drift watcher's round, in which that lists all workspaces once.
async fn share_of_a_core(server: &Server) -> f64 {
    tokio::time::sleep(Duration::from_secs(10)).await;
    let before = processor_seconds(server);
    tokio::time::sleep(Duration::from_secs(30)).await;
    (processor_seconds(server) - before) / 30.0 * 100.0
}

/// Until a second has passed in which no job has ended. Jobs that rest between their turns do not count.
async fn until_no_job_waits(api: &Api) {
    let mut before = String::new();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let metrics = api.get("/metrics").await.text;
        let mut ended = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("kvplan_jobs_total")));
        ended.sort_unstable();
        if std::mem::replace(&mut before, ended.concat()) == before {
            return;
        }
    }
}

/// With `KVPLAN_BENCH_QUERIES` set, it also lists the commonest.
async fn queries(database: &mut PgConnection, work: impl Future) -> i64 {
    sqlx::query("SELECT pg_stat_statements_reset()").execute(&mut *database).await.unwrap();
    work.await;
    let sql = "SELECT calls, rows, query FROM pg_stat_statements ORDER BY calls DESC";
    let counts: Vec<(i64, i64, String)> = sqlx::query_as(sql).fetch_all(database).await.unwrap();
    if std::env::var_os("KVPLAN_BENCH_QUERIES").is_some() {
        for (calls, rows, query) in counts.iter().take(40) {
            println!("{calls:>7} {rows:>8} {:.130}", Vec::from_iter(query.split_whitespace()).join(" "));
        }
    }
    counts.iter().map(|(calls, ..)| calls).sum()
}
