//! Tokens end, and show their holders only their own.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Stream, kv, start};
use crate::support::eventually;

#[tokio::test]
async fn a_revoked_token_stops_at_once_and_its_stream_ends() {
    let (_consul, server) = start().await;
    let token = server.issue("vera", &[("viewer", "*")]).await;
    let (vera, her_other) =
        (server.with_token(token["token"].as_str().unwrap()), server.person("vera", &[("viewer", "*")]).await);
    let mut stream = Stream::open(&vera).await;
    assert!(server.items("/v1/tokens").await.iter().all(|listed| listed.get("token").is_none()));

    let path = format!("/v1/tokens/{}", token["id"].as_str().unwrap());
    server.delete(&path).await.with_status(204);
    let reply = vera.get("/v1/whoami").await;
    assert_eq!(reply.headers["www-authenticate"], "Bearer");
    reply.problem(401, "unauthorized");
    stream.read_to_end().await;
    her_other.get("/v1/whoami").await.ok();
    server.delete(&path).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_token_expires_with_its_session() {
    let (_consul, server) = start().await;
    let grants = json!([{"role": "viewer", "workspaces": "*"}]);
    let issue = async |life| {
        server
            .post("/v1/tokens", json!({"subject": "ci", "grants": grants, "expires_at": Timestamp::now() + life}))
            .await
            .ok()
    };
    let (short, long) = (issue(SignedDuration::from_secs(8)).await, issue(SignedDuration::from_hours(1)).await);
    let [short, long] = [&short, &long].map(|token| token["token"].as_str().unwrap());
    let session = server.sign_in(short).await;

    let refused = async || Some(server.with_token(short).get("/v1/whoami").await).filter(|reply| reply.status != 200);
    assert_eq!(
        eventually("the token to expire", refused).await.problem(401, "unauthorized")["detail"],
        "the token has expired"
    );
    assert_eq!(session.get("/").await.headers["location"], "/sign-in");
    server.with_token(long).get("/v1/whoami").await.ok();
}

#[tokio::test]
async fn a_token_that_makes_no_sense_is_not_issued() {
    let (_consul, server) = start().await;
    let on = |glob: &str| json!([{"role": "viewer", "workspaces": glob}]);
    let mut cases = vec![
        ("subject", json!("kvplan"), "the server itself"),
        ("subject", json!(""), "subject"),
        ("subject", json!("alice "), "subject"),
        ("subject", json!("ali\u{200b}ce"), "invisible"),
        ("grants", json!([]), "grants"),
        ("grants", json!([{"role": "owner", "workspaces": "*"}]), "owner"),
        ("grants", json!([{"role": "viewer"}]), "workspaces"),
        ("expires_at", json!("2001-01-01T00:00:00Z"), "past"),
        ("expires_at", json!("tomorrow"), "expires_at"),
        ("expires", json!("2999-01-01T00:00:00Z"), "expires"),
    ];
    let globs = ["", "web-[", "{web,db", "***", "web/*", "web *", "[z-a]", "web,db", "!web", "^web-.*"];
    cases.extend(globs.map(|glob| ("grants", on(glob), "grants[0].workspaces")));
    for (field, value, named) in cases {
        let mut token = json!({"subject": "alice", "grants": on("*")});
        token[field] = value;
        let reply = server.post("/v1/tokens", token.clone()).await;
        assert!(matches!(reply.status, 400 | 422) && reply.text.contains(named), "{token}: {}", reply.text);
    }
    assert_eq!(server.items("/v1/tokens").await, Vec::<Value>::new());
    server.issue("alice", &[("viewer", "{web,db}-*"), ("viewer", "[!x]?.v[0-9]")]).await;
}

#[tokio::test]
async fn lists_and_the_stream_hold_only_what_the_caller_may_see() {
    let (_consul, server) = start().await;
    let wendy = server.person("wendy", &[("viewer", "web-*"), ("admin", "web-b")]).await;
    let mut stream = Stream::open(&wendy).await;
    for name in ["billing", "web", "web-a", "WEB-A", "web-b", "web_c", "web-z"] {
        server.workspace(name, kv(json!({format!("{name}/a"): 1}))).await;
        server.converge(name).await;
    }

    // Page by page, so that what is hidden neither ends the list nor shows in a cursor.
    let (mut names, mut query) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = query {
        let page = wendy.get(&format!("/v1/workspaces?limit=1{cursor}")).await.ok();
        names.push(page["items"][0]["name"].clone());
        query = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!(names, ["web-a", "web-b", "web-z"]);
    assert!(wendy.items("/v1/workspaces?search=bill").await.is_empty());

    let audited: BTreeSet<String> =
        wendy.items("/v1/audit").await.iter().map(|entry| entry["workspace"].to_string()).collect();
    assert_eq!(Vec::from_iter(audited), ["\"web-b\""]);
    assert!(wendy.items("/v1/audit?workspace=billing").await.is_empty());

    stream.read_until("web-z").await;
    let events =
        stream.text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let heard: BTreeSet<String> = events.map(|event| event["workspace"].as_str().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(heard), ["web-a", "web-b", "web-z"]);

    // One that is hidden cannot be told from one that is not there.
    let (hidden, absent) = (wendy.get("/v1/workspaces/billing").await, wendy.get("/v1/workspaces/nothing").await);
    assert_eq!(hidden.text.replace("billing", "nothing"), absent.text);
}
