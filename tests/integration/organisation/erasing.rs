//! An erased value is nowhere in the database, even for someone who has its key.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Site, confirm, each, kv};
use crate::support::{ADMIN_TOKEN, assert_holds, codes, eventually};

on_both_databases!(past_values_leave_the_database, a_value_that_is_still_in_use_is_named);

async fn past_values_leave_the_database(site: Site) {
    let secrets = ["in-a-config", "in-a-variable", "by-an-override", "by-hand-edit", "never-applied", "of-deleted"];
    site.create("old", json!({})).await;
    site.write("old", json!({"web/password": "of-deleted"})).await;
    site.delete("/v1/workspaces/old?forget=true").await.ok();
    site.create("web", json!({})).await;
    let first = site.write("web", json!({"web/password": "in-a-config", "web/host": "db.internal"})).await;

    let main = r#"variable "password" {}
    resource "consul_key_prefix" "web" {
      path_prefix = "web/"
      subkeys     = { password = var.password, host = "db.internal", url = "db://${var.password}@db" }
    }
    output "password" { value = var.password }"#;
    site.put("/v1/workspaces/web/config", json!({"format": "terraform", "files": {"main.tf": main}})).await.ok();
    let set_variable =
        async |value: &str| site.put("/v1/workspaces/web/variables/password", json!({"value": value})).await.ok();
    set_variable("in-a-variable").await;
    site.converge("web").await;
    site.plan("web", json!({"speculative": true, "variables": {"password": "never-applied"}})).await;
    site.apply(&site.plan("web", json!({"set": {"web/password": "by-an-override"}})).await).await;
    site.apply(&site.plan("web", json!({"release": ["web/password"]})).await).await;
    site.consul.put("web/password", "by-hand-edit").await;
    let has_drifted = async || site.get("/v1/workspaces/web").await.ok()["sync_status"] == "drifted";
    eventually("the drift", async || has_drifted().await.then_some(())).await;
    set_variable("the-current").await;
    site.converge("web").await;

    let found = async || {
        let database = decrypted(&site).await;
        Vec::from_iter(secrets.into_iter().filter(|secret| database.iter().any(|value| value.contains(secret))))
    };
    assert_holds(site.run("erase web/password --dry-run"), &["Past values to erase: 6"]);
    assert_eq!(found().await, secrets);
    let owner = site.person("own", &[("admin", "web")]).await;
    owner.post("/v1/erasures", json!({"path": "web/password"})).await.problem(403, "forbidden");
    assert!(!site.run("erase web/password --auto-approve").contains("stays"));
    assert_eq!(found().await, [""; 0]);
    assert_eq!(each(&site.audited("history.erase").await, "/target"), json!(["web/password", "web/password"]));

    // All else is as it was, and the mark is never written.
    assert_eq!(each(&site.changes(&first).await, "/after/value"), json!(["db.internal", "(erased by an admin)"]));
    assert_eq!(site.plan("web", json!({})).await["status"], "no_changes");
    assert_eq!(codes(&site.plan("web", json!({"mode": "revert"})).await), ["value_erased"]);
    assert_eq!(codes(&site.plan("web", json!({"config_version": 1})).await), ["value_erased"]);
    assert_eq!(site.consul.keys().await["web/password"], "the-current");
}

async fn a_value_that_is_still_in_use_is_named(site: Site) {
    site.create("web", json!({})).await;
    site.write("web", json!({"web/password": "leaked-one", "web/copy": "leaked-one"})).await;
    site.write("web", json!({"web/password": "second-one", "web/copy": "leaked-one"})).await;
    let erased = site.post("/v1/erasures", json!({"path": "web/password"})).await.ok();
    assert_eq!(erased["workspaces"][0]["remaining"], json!(["the newest configuration", "the state"]));
    assert_eq!(site.plan("web", json!({})).await["status"], "no_changes");

    site.put("/v1/workspaces/web/config", kv(json!({"web/password": "second-one"}))).await.ok();
    site.converge("web").await;
    let browser = site.sign_in(ADMIN_TOKEN).await;
    assert_holds(confirm(&browser, "/changes", &[("do", "erase"), ("path", "web/copy")]).await, &["1 past value"]);
    assert!(decrypted(&site).await.iter().all(|value| !value.contains("leaked-one")));
}

/// Each cell of each table, opened with the server's key if it is sealed.
async fn decrypted(site: &Site) -> BTreeSet<String> {
    let data = site.server.process.folder().join("data");
    let (key, cells) = match site.server.environment.get("KVPLAN_DATABASE_URL") {
        Some(url) => (site.server.environment["KVPLAN_ENCRYPTION_KEY"].clone(), postgres_cells(url).await),
        None => (std::fs::read_to_string(data.join("encryption-key")).unwrap(), sqlite_cells(site)),
    };
    let cipher = XChaCha20Poly1305::new_from_slice(&BASE64_STANDARD.decode(key.trim()).unwrap()).unwrap();
    let open = |cell: &[u8]| {
        let (nonce, encrypted) = cell.get(1..)?.split_first_chunk::<24>()?;
        cipher.decrypt(&XNonce::from(*nonce), encrypted).ok()
    };
    cells.into_iter().map(|cell| String::from_utf8_lossy(&open(&cell).unwrap_or(cell)).into_owned()).collect()
}

fn sqlite_cells(site: &Site) -> Vec<Vec<u8>> {
    let copy = format!("{}.db", fastrand::u64(..));
    site.run(&format!("backup {copy}"));
    let database = rusqlite::Connection::open(site.server.process.folder().join(copy)).unwrap();
    let column = |sql: &str| -> Vec<Vec<u8>> {
        database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let queries = column(
        "SELECT CAST(format('SELECT CAST(\"%w\" AS BLOB) FROM \"%w\" WHERE \"%w\" IS NOT NULL', c.name, t.name, c.name) AS BLOB)
         FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'",
    );
    queries.iter().flat_map(|sql| column(str::from_utf8(sql).unwrap())).collect()
}

async fn postgres_cells(url: &str) -> Vec<Vec<u8>> {
    let mut database = PgConnection::connect(url).await.unwrap();
    let queries = "SELECT format(CASE data_type WHEN 'bytea' THEN 'SELECT %I FROM %I' ELSE 'SELECT textsend(%I::text) FROM %I' END,
                                 column_name, table_name)
                   FROM information_schema.columns WHERE table_schema = current_schema()";
    let mut cells = Vec::new();
    for sql in sqlx::query_scalar::<_, String>(queries).fetch_all(&mut database).await.unwrap() {
        let column = sqlx::query_scalar::<_, Option<Vec<u8>>>(AssertSqlSafe(sql)).fetch_all(&mut database).await;
        cells.extend(column.unwrap().into_iter().flatten());
    }
    cells
}
