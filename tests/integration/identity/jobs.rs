//! CI jobs, which trade their platform's token for one of kvplan's.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Provider, assert_holds, command, grants, run, start};
use crate::support::{ADMIN_TOKEN, Api, Port, Reply, Server};

fn issuer(provider: &Provider, server: &Api) -> Value {
    let trusts = json!([
        {"claims": {"repository": "acme/infra"}, "grants": grants("previewer")},
        {"claims": {"repository": "acme/*", "ref_protected": "true"}, "grants": grants("operator")},
    ]);
    json!({"issuer": provider.url, "audience": server.url, "trusts": trusts})
}

/// An order for a token that is good, but for the `claims` and the other fields of `change`.
fn order(server: &Api, mut change: Value) -> Value {
    let mut claims = json!({"sub": "repo:acme/infra:main", "repository": "acme/infra", "aud": server.url});
    claims.as_object_mut().unwrap().extend(change["claims"].as_object().cloned().unwrap_or_default());
    change["claims"] = claims;
    change
}

async fn exchange(provider: &Provider, server: &Api, change: Value) -> Reply {
    let jwt = provider.mint(order(server, change)).await;
    server.with_token("").post("/v1/tokens/exchange", json!({"jwt": jwt})).await
}

#[tokio::test]
async fn a_job_gets_the_grants_of_its_trusts_for_an_hour() {
    let (_consul, mut provider, server) = start("id_token", |server| server).await;
    server.put("/v1/issuers/forge", issuer(&provider, &server)).await.with_status(201);
    let traded = exchange(&provider, &server, json!({"claims": {"ref_protected": true}})).await.with_status(200);
    let end: Timestamp = traded["expires_at"].as_str().unwrap().parse().unwrap();
    assert!((55..60).contains(&end.duration_since(Timestamp::now()).as_mins()));
    let job = server.with_token(traded["token"].as_str().unwrap());
    let both = [&grants("previewer")[0], &grants("operator")[0]];
    assert_eq!(job.get("/v1/whoami").await.ok(), json!({"subject": "ci:forge:repo:acme/infra:main", "grants": both}));
    let entry = &server.items("/v1/audit?action=token.exchange").await[0];
    assert_eq!(entry["detail"]["claims"]["repository"], "acme/infra");

    server.process.write("web.json", json!({"format": "kv", "keys": {"web/new": 2}}).to_string());
    let jwt = provider.mint(order(&server, json!({}))).await;
    assert_holds(&run(command(&server, "plan -w web web.json").env("KVPLAN_JWT", &jwt), 0), "web/new");
    assert_holds(&run(command(&server, "token whoami").env("KVPLAN_JWT", "junk"), 1), "not a JWT");
    let mut in_actions = command(&server, "token whoami");
    in_actions.env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/test/actions?api-version=2.0", provider.url));
    assert_holds(&run(in_actions.env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "runner"), 0), "ci:forge:repo:acme/infra:pull");

    provider.rotate_key().await;
    exchange(&provider, &server, json!({})).await.ok();
    server.post("/v1/tokens/exchange", json!({"jwt": jwt})).await.problem(401, "unauthorized");
    let jwt = provider.mint(order(&server, json!({}))).await;
    provider.process.kill();
    server.post("/v1/tokens/exchange", json!({"jwt": jwt})).await.ok();

    // Saving the same again changes nothing, and any other save ends the jobs' tokens.
    server.put("/v1/issuers/forge", issuer(&provider, &server)).await.with_status(200);
    job.get("/v1/whoami").await.ok();
    server.process.write("none.json", json!({"issuer": provider.url, "audience": "a", "trusts": []}).to_string());
    run(command(&server, "issuer set forge none.json").env("KVPLAN_TOKEN", ADMIN_TOKEN), 0);
    job.get("/v1/whoami").await.problem(401, "unauthorized");
}

#[tokio::test]
async fn a_token_that_proves_nothing_is_refused() {
    let (_consul, provider, server) = start("id_token", |server| server).await;
    server.put("/v1/issuers/forge", issuer(&provider, &server)).await.ok();
    let now = Timestamp::now().as_second();
    for (change, why) in [
        (json!({"signer": "stranger"}), "wrong signature"),
        (json!({"signer": "nobody", "header": {"alg": "none"}}), "not a JWT"),
        (json!({"signer": "hmac", "header": {"alg": "HS256"}}), "private key"),
        (json!({"claims": {"iss": format!("{}/other", provider.url)}}), "saved issuer"),
        (json!({"claims": {"aud": "other"}}), "audience"),
        (json!({"claims": {"aud": null}}), "aud"),
        (json!({"claims": {"exp": now - 60}}), "expired"),
        (json!({"claims": {"exp": null}}), "exp"),
        (json!({"claims": {"nbf": now + 600}}), "not valid yet"),
        (json!({"claims": {"iat": now + 600}}), "not valid yet"),
        (json!({"signer": "stranger", "header": {"jku": format!("{}/jwks", provider.url)}}), "wrong signature"),
    ] {
        let problem = exchange(&provider, &server, change).await.problem(401, "unauthorized");
        assert_holds(problem["detail"].as_str().unwrap(), why);
    }
    exchange(&provider, &server, json!({"claims": {"repository": "acme/infra-fork"}})).await.problem(403, "forbidden");
    assert_eq!(provider.key_fetches().await, 1);

    let started = std::time::Instant::now();
    for number in 0..20 {
        exchange(&provider, &server, json!({"header": {"kid": number.to_string()}})).await.problem(401, "unauthorized");
    }
    assert!((2..=2 + started.elapsed().as_secs() / 5).contains(&provider.key_fetches().await));
    assert!(server.items("/v1/audit?action=token.exchange").await.is_empty());

    let with = |field: &str, value: Value| {
        let mut changed = issuer(&provider, &server);
        *changed.pointer_mut(field).unwrap() = value;
        changed
    };
    let open = [json!({}), json!({"sub": "*"}), json!({"sub": "repo:*"}), json!({"repository": "*/*", "aud": "a"})];
    let wrong = open.map(|claims| with("/trusts/0/claims", claims));
    for body in
        wrong.into_iter().chain([with("/issuer", json!("http://example.invalid")), with("/audience", json!(""))])
    {
        server.put("/v1/issuers/wrong", body).await.problem(422, "invalid_request");
    }
}

#[tokio::test]
async fn a_trust_in_a_public_issuer_is_saved_only_if_it_names_the_owner() {
    let nobody = Port::claim();
    let server = Server::start(&nobody.address()).await;
    // Saving an issuer makes no request to it.
    let save = async |issuer: &str, claims: Value| {
        let trusts = json!([{"claims": claims, "grants": grants("planner")}]);
        server.put("/v1/issuers/ci", json!({"issuer": issuer, "audience": "kvplan", "trusts": trusts})).await
    };
    for (issuer, owner) in
        [("https://token.actions.githubusercontent.com", "repository_id"), ("https://gitlab.com", "project_id")]
    {
        let problem = save(issuer, json!({"ref": "refs/heads/main"})).await.problem(422, "invalid_request");
        assert_holds(problem["detail"].as_str().unwrap(), owner);
        assert_eq!(save(issuer, json!({"ref": "refs/heads/main", owner: "7"})).await.ok()["warnings"], json!([]));
    }
}
