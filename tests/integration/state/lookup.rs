use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use super::column;
use crate::support::{ADMIN_TOKEN, APP, Api, Consul, Postgres, Server, eventually};

async fn on_both(test: impl AsyncFn(&mut Server, &Consul)) {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let database = postgres.create_database().await;
    for server in [Server::configure(&consul.address()), Server::configure(&consul.address()).on_postgres(&database)] {
        consul.wipe().await;
        test(&mut server.run().await, &consul).await;
    }
}

async fn applied(api: &Api, name: &str, keys: Value) {
    api.workspace(name, json!({"format": "kv", "prefixes": {format!("envs/{name}/"): keys}})).await;
    api.converge(name).await;
}

#[tokio::test]
async fn a_search_and_a_diff_keep_to_the_grants_and_test_no_secret() {
    on_both(async |server, _| {
        let secret = json!({"value": "db.internal:hunter2", "sensitive": true});
        applied(server, "prod", json!({"host": "db.internal", "url": secret, "later": "db.internal", "same": 1})).await;
        applied(server, "staging", json!({"host": "db.internal:2", "url": "db.internal:hunter2", "new": 1, "same": 1}))
            .await;
        applied(server, "hidden", json!({"host": "db.internal"})).await;
        server.patch("/v1/workspaces/prod/settings", json!({"sensitive": ["**/later"]})).await.ok();
        let viewer = server.person("vera", &[("viewer", "prod"), ("viewer", "staging")]).await;

        let found = viewer.items_in_pages_of(1, "/v1/search?value=db.int").await;
        assert_eq!(column(&found, "/path"), json!(["envs/prod/host", "envs/staging/host", "envs/staging/url"]));
        assert_eq!(column(&viewer.items("/v1/search?path=**/url&workspaces=p*").await, "/value"), json!([null]));
        for wrong in ["", "path=[", "value="] {
            assert_eq!(viewer.get(&format!("/v1/search?{wrong}")).await.status, 400);
        }

        let differences = viewer.items("/v1/diff?left=staging&right=prod").await;
        assert_eq!(column(&differences, "/path"), json!(["host", "later", "new", "url"]));
        assert_eq!(column(&differences, "/status"), json!(["different", "only_right", "only_left", "not_compared"]));
        assert_eq!(column(&differences, "/right/value"), json!(["db.internal", null, null, null]));
        assert_eq!(viewer.get("/v1/diff?left=hidden&right=prod").await.status, 404);
        assert_eq!(viewer.get("/v1/diff?left=prod@yesterday&right=prod").await.status, 400);
    })
    .await;
}

#[tokio::test]
async fn a_search_of_many_workspaces_finds_each_key_once_and_in_order_after_a_restart() {
    on_both(async |server, _| {
        let names = Vec::from_iter((0..70).map(|number| format!("team-{number:02}")));
        // From a state of one chunk to one of lists of lists.
        join_all(names.iter().zip([0, 3, 400].into_iter().cycle()).map(|(name, others)| {
            let filler = (0..others).map(|number| (format!("key-{number}"), format!("{number:0200}")));
            let wanted = ["a", "z"].map(|path| (path.to_owned(), "db.internal".to_owned()));
            applied(server, name, filler.chain(wanted).collect())
        }))
        .await;
        server.post("/v1/workspaces", json!({"name": "team-05-never-applied"})).await.ok();
        server.restart().await;

        let expected: Value =
            names.iter().flat_map(|name| ["a", "z"].map(|path| format!("envs/{name}/{path}"))).collect();
        let found = server.items_in_pages_of(133, "/v1/search?value=db.int").await;
        assert_eq!(column(&found, "/path"), expected);
        assert!(server.sign_in(ADMIN_TOKEN).await.page("/search?text=db.int").await.contains("1–100 of 140"));
    })
    .await;
}

#[tokio::test]
async fn a_search_passes_over_a_workspace_that_is_deleted_under_it() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let mut server = Server::configure(&consul.address()).on_postgres(&url).run().await;
    for name in ["gone", "kept"] {
        applied(&server, name, json!({"host": "db.internal"})).await;
        // Or the watcher would have the state in memory.
        server.patch(&format!("/v1/workspaces/{name}/settings"), json!({"on_drift": "off"})).await.ok();
    }
    server.restart().await;

    let mut database = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK TABLE chunks").execute(&mut database).await.unwrap();
    let delete = async {
        let waiting = "SELECT pid FROM pg_locks WHERE relation = 'chunks'::regclass AND NOT granted";
        eventually("the search to wait", async || sqlx::query(waiting).fetch_optional(&mut database).await.unwrap())
            .await;
        sqlx::raw_sql("DELETE FROM workspaces WHERE name = 'gone'; COMMIT").execute(&mut database).await.unwrap();
    };
    let (found, ()) = tokio::join!(server.items("/v1/search?value=db.int"), delete);
    assert_eq!(column(&found, "/path"), json!(["envs/kept/host"]));
}

#[tokio::test]
async fn the_past_can_be_read_with_the_drift_that_was_seen() {
    on_both(async |server, consul| {
        server.post("/v1/workspaces", json!({"name": "app"})).await.ok();
        let before = Timestamp::now();
        server.applied(&json!({"app/db/a": "1"})).await;
        let between = Timestamp::now();
        for (count, path) in (1..).zip(["app/db/a", "app/stray"]) {
            consul.put(path, "by hand").await;
            eventually("the drift", async || (server.get(APP).await.ok()["drift"]["count"] == count).then_some(()))
                .await;
        }
        server.applied(&json!({"app/db/a": "2", "app/b": "2"})).await;

        for (time, values) in [(before, json!([])), (between, json!(["1"])), (Timestamp::now(), json!(["2", "2"]))] {
            assert_eq!(column(&server.items(&format!("{APP}/state/keys?at={time}")).await, "/value"), values);
        }
        assert_eq!(
            column(&server.items(&format!("/v1/diff?left=app@{between}&right=app")).await, "/path"),
            json!(["b", "db/a"])
        );
        let history = server.items(&format!("{APP}/history?path=app/db/a&drift=true")).await;
        assert_eq!(column(&history, "/after/value"), json!(["2", "by hand", "1"]));
        assert_eq!(column(&history, "/requested_by"), json!(["admin", null, "admin"]));
        assert_eq!(server.items(&format!("{APP}/history?path=app/db/a")).await.len(), 2);
    })
    .await;
}

#[tokio::test]
async fn the_audit_log_is_filtered_and_given_as_csv() {
    on_both(async |server, _| {
        applied(server, "prod-a", json!({"a": 1})).await;
        let between = Timestamp::now() + std::time::Duration::from_millis(1);
        server.put("/v1/workspaces/prod-a/lock", json!({"reason": "x;=cmd()"})).await.ok();
        applied(server, "dev", json!({"a": 1})).await;
        let actions = async |query: &str| column(&server.items(&format!("/v1/audit?{query}")).await, "/action");

        let of_plan = json!(["plan.finish", "plan.apply", "plan.approve", "plan.create"]);
        assert_eq!(actions(&format!("action=plan&until={between}")).await, of_plan);
        let plan = server.get("/v1/workspaces/dev").await.ok()["applied"]["plan"].clone();
        assert_eq!(actions(&format!("plan={}", plan.as_str().unwrap())).await, of_plan);
        assert_eq!(actions(&format!("workspaces=d*&action=plan.apply&since={between}")).await, json!(["plan.apply"]));
        assert_eq!(server.get("/v1/audit?since=today").await.status, 400);

        let text = server.get("/v1/audit?format=csv&action=lock").await.text;
        let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
        assert_eq!((rows.len(), &rows[0][5]), (1, r#"{"reason":"x;'=cmd()"}"#));
    })
    .await;
}
