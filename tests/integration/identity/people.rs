//! Signing in, in a browser and in a terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Agent, ana, assert_holds, command, grants, run, start};
use crate::dashboard::browser::Browser;
use crate::support::{Api, Postgres, Process, Server, eventually};

const WEB_TEAM: &str = "/v1/groups/%2Fweb%20team";

#[tokio::test]
async fn chromium_signs_in_and_approves_by_a_groups_grant() {
    let (_consul, _provider, server) = start("userinfo", |server| server).await;
    server.put(WEB_TEAM, json!({"grants": grants("approver")})).await.with_status(201);
    let plan = server.plan("web", json!({})).await;
    let page = format!("/plans/{}", plan["id"].as_str().unwrap());

    let browser = Browser::start(&server.url).await;
    browser.open(&page).await;
    browser.follow("#sign-on").await;
    browser.fill("#claims", &ana().to_string()).await;
    browser.follow("#go").await;
    assert_eq!(browser.path().await, page);
    browser.follow("#do-approve:enabled").await;
    browser.sees("#status", "Approved").await;
    assert_eq!(server.settled(&plan).await["approvals"][0]["subject"], "ana@example.invalid");
}

#[tokio::test]
async fn a_session_follows_its_groups_and_outlasts_the_provider() {
    let (_consul, mut provider, server) =
        start("id_token", |server| server.env("KVPLAN_ACCESS_CONTACT", "#platform")).await;
    let (home, web) = (format!("{}/", server.url), format!("{}/workspaces/web", server.url));
    let mut agent = Agent::signed_in(&server, &ana()).await;
    assert_holds(&agent.get(&home).await.text, "Ask #platform for one. Your groups are: /web team, staff.");
    let entry = &server.items("/v1/audit?action=session.start").await[0];
    let end: jiff::Timestamp = entry["detail"]["expires_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(end.duration_since(jiff::Timestamp::now()).as_hours(), 11);
    assert!(server.items("/v1/tokens").await.is_empty());

    // A key that is new to the server is fetched.
    provider.rotate_key().await;
    let mut phone = Agent::signed_in(&server, &ana()).await;
    provider.process.kill();
    for group in [WEB_TEAM, "/v1/groups/user:ana@example.invalid"] {
        server.put(group, json!({"grants": grants("viewer")})).await.ok();
        assert_eq!(agent.get(&web).await.status, 200);
        server.delete(group).await.ok();
        assert_eq!(agent.get(&web).await.status, 403);
    }

    let token = server.person("ana@example.invalid", &[("viewer", "*")]).await;
    let other = server.person("bo@example.invalid", &[("viewer", "*")]).await;
    let revoked = server.post("/v1/tokens/revoke", json!({"subject": "Ana@example.invalid"})).await.ok();
    assert_eq!(revoked, json!({"revoked": 3}));
    for agent in [&mut agent, &mut phone] {
        assert_eq!(agent.get(&home).await.headers["location"], "/sign-in");
    }
    token.get("/v1/whoami").await.problem(401, "unauthorized");
    other.get("/v1/whoami").await.ok();
}

#[tokio::test]
async fn a_sign_in_that_proves_nothing_is_refused() {
    let (_consul, _provider, server) = start("userinfo", |server| server).await;
    for (claims, why) in [
        (json!({"email": "ana@example.invalid", "email_verified": false}), "not verified"),
        (json!({"email": "ana@example.invalid", "email_verified": "false"}), "not verified"),
        (json!({"email": "Admin"}), "reserved"),
        (json!({"email": "kvplan"}), "reserved"),
        (json!({"email": "ci:github:repo:acme/infra"}), "reserved"),
        (json!({"email": "ana\u{200b}@example.invalid"}), "invisible"),
        (json!({}), "no claim"),
    ] {
        let mut agent = Agent::default();
        let callback = agent.authorize(&server, "/", &claims).await;
        let reply = agent.get(&callback).await;
        assert_eq!((reply.status, agent.0.get("kvplan_session")), (401, None), "{claims}");
        assert_holds(&reply.text, why);
    }

    let (mut one, mut other) = (Agent::default(), Agent::default());
    let callback = one.authorize(&server, "//example.invalid", &ana()).await;
    let others = other.authorize(&server, "/", &ana()).await;
    assert_eq!(other.get(&callback).await.status, 401, "a foreign state");
    let mut with_the_old_cookie = one.clone();
    assert_eq!(one.get(&callback).await.headers["location"], "/");
    assert_eq!(with_the_old_cookie.get(&callback).await.status, 401, "a replay");
    let code = |url: &str| url.split(['?', '&']).find(|field| field.starts_with("code=")).unwrap().to_owned();
    let reply = other.get(&others.replace(&code(&others), &code(&callback))).await;
    assert_eq!(reply.status, 401, "a used code with a fresh state");
    assert_eq!(server.items("/v1/audit?action=session.start").await.len(), 1);
}

#[tokio::test]
async fn a_terminal_logs_in_and_out_across_two_servers() {
    let postgres = Postgres::start().await;
    let database = postgres.create_database().await;
    let (consul, _provider, server) = start("userinfo", |server| server.on_postgres(&database)).await;
    let second = Server::configure(&consul.address()).on_postgres(&database).run().await;
    server.put(WEB_TEAM, json!({"grants": grants("viewer")})).await.ok();
    assert_holds(&run(&mut command(&second, "token whoami"), 1), "kvplan login");

    let mut login = Process::new("kvplan login");
    login.spawn(&mut command(&second, "login"));
    let shown = async || Some(login.log().split_once("/login?code=")?.1.split_once('\n')?.0.to_owned());
    let code = eventually("the code", shown).await;
    let mut agent = Agent::signed_in(&server, &ana()).await;
    assert_holds(&agent.get(&format!("{}/login?code={code}", server.url)).await.text, &code);
    assert_eq!(agent.send(server.form("/login", &[("code", "12")])).await.status, 422);
    assert_eq!(agent.send(server.form("/login", &[("code", &code.to_lowercase())])).await.status, 303);
    assert_eq!(server.with_token("").post("/v1/tokens/login", json!({"secret": code})).await.status, 202);
    assert!(login.exited().await.success());
    assert_holds(&run(&mut command(&second, "token whoami"), 0), "ana@example.invalid  viewer:web group:/web team");

    let file = fs::read_dir(second.process.folder().join(".config/kvplan")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let kept: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let browsers = &server.items("/v1/audit?action=session.start").await[0]["detail"]["expires_at"];
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&kept["expires_at"]) <= time(browsers));
    assert_holds(&run(command(&second, "token whoami").env("KVPLAN_URL", &server.url), 1), "there is no token");

    let terminal = Api::new(&server.url, kept["token"].as_str().unwrap());
    terminal.get("/v1/workspaces/web").await.ok();
    let admin = server.sign_in(crate::support::ADMIN_TOKEN).await;
    assert_holds(&admin.page("/tokens").await, "ana@example.invalid</b> <span class=\"tag neutral\">terminal");
    let short = &server.plan("web", json!({"config": {"format": "kv"}})).await["id"].as_str().unwrap()[..8].to_owned();
    assert_holds(&admin.page(&format!("/audit?plan={short}")).await, "plan.create");
    run(&mut command(&second, "logout"), 0);
    assert!(!file.exists());
    terminal.get("/v1/whoami").await.problem(401, "unauthorized");
    assert_eq!(agent.get(&format!("{}/", server.url)).await.status, 200);
    assert_eq!(server.post("/v1/tokens/revoke", json!({"subject": "ana@example.invalid"})).await.ok()["revoked"], 1);
}

#[tokio::test]
async fn a_provider_that_lists_the_groups_scope_and_refuses_it_is_asked_once_more_without() {
    for (client, last_status) in [("without-groups", 303), ("without-email", 401)] {
        let (_consul, _provider, server) =
            start("id_token", |server| server.env("KVPLAN_OIDC_CLIENT_ID", client)).await;
        let mut agent = Agent::default();
        let refused = agent.authorize(&server, "/workspaces/web", &ana()).await;
        assert_holds(&refused, "error=invalid_scope");
        let again = agent.get(&refused).await.headers["location"].to_str().unwrap().parse().unwrap();
        let callback = agent.follow_to_callback(again, &ana()).await;
        let reply = agent.get(&callback).await;
        assert_eq!(reply.status, last_status, "{}", reply.text);
        assert!(last_status == 401 || reply.headers["location"] == "/workspaces/web");
    }
}
