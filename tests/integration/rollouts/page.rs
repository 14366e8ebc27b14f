//! A rollout can be judged from its page, in a real browser.

use serde_json::{Value, json};

use super::stages::{FOR_EVER, Stages};
use super::{config, upload};
use crate::dashboard::browser::Browser;
use crate::support::{ADMIN_TOKEN, Api, Consul, Server};

const REGIONS: [&str; 6] = ["af", "ap", "ca", "eu", "sa", "us"];

async fn planned(api: &Api) -> String {
    let request = json!({"workspaces": ["*"], "comment": "Raise the timeout"});
    format!("/rollouts/{}", api.post("/v1/rollouts?wait=60", request).await.with_status(201)["id"].as_str().unwrap())
}

/// Twelve workspaces in three stages. Each loses a key, `prod-sa-api` lacks a change, and `prod-eu-web` has a typo.
async fn fleet() -> (Consul, Server, String) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    let mut stages = vec![("dev".to_owned(), json!([])), ("staging".to_owned(), json!(["dev"]))];
    let production = REGIONS.iter().flat_map(|region| ["api", "web"].map(|part| format!("prod-{region}-{part}")));
    stages.extend(production.skip(2).map(|name| (name, json!(["staging"]))));
    for (name, after) in stages {
        server.workspace(&name, config(&name, json!({"timeout": 5, "pool": 10, "legacy/flag": "on"}))).await;
        server.converge(&name).await;
        server.patch(&format!("/v1/workspaces/{name}/settings"), json!({"after": after})).await.ok();
        let timeout = if name == "prod-sa-api" { 5 } else { 30 };
        let pool = if name == "prod-eu-web" { 200 } else { 20 };
        server
            .put(&format!("/v1/workspaces/{name}/config"), config(&name, json!({"timeout": timeout, "pool": pool})))
            .await
            .ok();
    }
    let page = planned(&server).await;
    (consul, server, page)
}

async fn token(server: &Server, subject: &str, grants: &[(&str, &str)]) -> String {
    server.issue(subject, grants).await["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_page_names_the_deletions_and_the_odd_workspaces_and_filters_the_changes() {
    let (_consul, server, page) = fleet().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, &page).await;
    for (part, words) in [
        ("#deletes", "This rollout deletes 12 keys"),
        ("#deletes", "legacy/flag In all 12 workspaces"),
        ("#count-update", "23"),
        ("#oddities", "prod-sa-api lacks the change to timeout"),
        ("#oddities", "prod-eu-web gets another value than most for pool"),
        (".caption", "In 11 workspaces: all but prod-sa-api"),
        ("#changes .card:first-child .caption", "Only in prod-eu-web"),
    ] {
        browser.sees(part, words).await;
    }
    assert_eq!(browser.text(".member:has(.tag.warning) .title").await, "prod-eu-web\nprod-sa-api");
    let changes = server.items(&format!("/v1{page}/changes")).await;
    assert_eq!((&changes[0]["odd"], &changes[1]["lacking_in"]), (&json!(true), &json!(["prod-sa-api"])));

    browser.fill("#search", "time").await;
    browser.sees("#shown", "Showing 1 of 4").await;
    browser.follow("#shown a").await;
    browser.follow("#count-delete").await;
    assert_eq!(browser.text(".change .name").await, "legacy/flag");

    browser.open(&page).await;
    browser.client.set_window_size(390, 800).await.unwrap();
    let in_first_screen = "[...document.querySelectorAll('.verdicts button, #deletes')]\
        .every((part) => part.getBoundingClientRect().bottom <= innerHeight)";
    browser.until(in_first_screen).await;
    let layout =
        "[document.querySelector('.top').offsetHeight < 100, document.documentElement.scrollWidth <= innerWidth]";
    assert_eq!(browser.evaluate(layout).await, json!([true, true]));
    browser.follow("#do-approve").await;
    assert!(browser.confirm("#do-start").await.contains("delete 12 keys"));
    browser.sees("#status", "Done").await;
    browser.sees("#head", "Started by admin").await;
    browser.assert_quiet_console().await;
}

#[tokio::test]
async fn approvals_and_blockers_show_before_the_start_and_every_comment_stays() {
    let (_consul, server, page) = fleet().await;
    server.put("/v1/workspaces/prod-us-web/lock", json!({"reason": "Audit"})).await.ok();
    let grants = [("operator", "*"), ("approver", "dev"), ("approver", "staging"), ("approver", "prod-*-web")];
    let browser = Browser::signed_in(&server.url, &token(&server, "ana", &grants).await, &page).await;
    browser.sees("#start-reason", "dev: the plan needs 1 more approval").await;
    browser.sees(".member .blocker", "has locked the workspace: Audit").await;
    browser.fill("#comment", "The web side is fine").await;
    browser.follow("#do-approve").await;
    browser.sees("#passed-over", "passed over 5 plans").await;
    browser.sees("#passed-over li", "prod-sa-api, prod-us-api: this needs the approver role there").await;
    browser.sees("#obstacle", "prod-ap-api: the plan needs 1 more approval").await;
    for approvals in ["1 of 1 approval (ana)", "0 of 1 approval"] {
        browser.sees(".approvals", approvals).await;
    }

    browser.fill("#comment", "Up to staging").await;
    browser.confirm("#do-start").await;
    browser.sees("#standing", "Halted at prod-ap-api: the plan needs 1 more approval").await;
    let rollout = server.get(&format!("/v1{page}")).await.ok();
    let single = Api::plan_path(&rollout["stages"][2]["plans"][0], "/approve");
    server.post(&single, json!({"comment": "Only this one"})).await.ok();
    server.post(&format!("/v1{page}/approve"), json!({})).await.ok();
    browser.sees("#standing", "prod-us-web: admin has locked").await;
    server.delete("/v1/workspaces/prod-us-web/lock").await.ok();
    browser.sees("#standing", "is over; start the rollout again").await;

    browser.fill("#comment", "Wrong week").await;
    browser.confirm("#do-cancel").await;
    assert_eq!(browser.text("#standing").await, "");
    for words in ["The web side is fine", "ana started it", "Up to staging", "It halted", "Only this one", "Wrong week"]
    {
        browser.sees(".activity", words).await;
    }
    let decisions = server.get(&format!("/v1{page}")).await.ok()["decisions"].clone();
    let actions = Value::from_iter(decisions.as_array().unwrap().iter().map(|decision| decision["action"].clone()));
    assert_eq!(actions, json!(["approve", "start", "approve", "cancel"]));
    let developer = server.sign_in(&token(&server, "dan", &[("viewer", "dev")]).await).await;
    assert!(!developer.page(&page).await.contains("prod-"));
}

#[tokio::test]
async fn the_page_says_whether_a_failed_change_is_live_and_the_overview_shows_the_halt() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    for name in ["staging", "prod"] {
        upload(&stages, name, "bad", "old").await;
    }
    let page = planned(&stages).await;
    let browser = Browser::signed_in(&stages.url, ADMIN_TOKEN, "/").await;
    assert_eq!(browser.text(".waiting .title").await, "Raise the timeout");
    browser.follow("#rollouts .title").await;
    browser.follow("#do-start").await;
    stages.until("staging/a", "bad").await;
    stages.put("/v1/workspaces/staging/lock", json!({"reason": "Looking"})).await.ok();
    stages.set_instances("A").await;
    browser.sees(".aftermath .bad", "still live: its revert waits, since admin has locked the workspace").await;

    browser.open("/").await;
    browser.sees("#rollouts .halted", "Halted at staging: its verification failed").await;
    browser.paste("#status", "drifted").await;
    browser.until("document.querySelectorAll('#workspaces tbody tr').length === 0").await;
    browser.paste("#status", "waiting_for_approval").await;
    browser.sees("#workspaces .why", "has locked the workspace: Looking").await;

    browser.open(&page).await;
    stages.delete("/v1/workspaces/staging/lock").await.ok();
    browser.sees(".aftermath .neutral", "staging failed its verification, and was undone").await;
    assert_eq!(stages.consul.keys().await["staging/a"], "old");
    browser.follow("#do-start").await;
    browser.sees("#status", "Planned").await;
    browser.sees(".activity .halt", "its verification failed").await;
    assert_eq!(browser.text("#standing").await, "");
}

#[tokio::test]
async fn a_failed_change_that_nothing_undoes_is_said_to_be_live_even_after_a_cancel() {
    let stages = Stages::start(FOR_EVER, "report").await;
    for name in ["staging", "prod"] {
        upload(&stages, name, "bad", "old").await;
    }
    let page = planned(&stages).await;
    let browser = Browser::signed_in(&stages.url, ADMIN_TOKEN, &page).await;
    browser.follow("#do-start").await;
    stages.until("staging/a", "bad").await;
    stages.set_instances("A").await;
    browser.sees("#status", "Halted").await;
    browser.confirm("#do-cancel").await;
    browser.sees(".aftermath .bad", "still live: nothing has undone it").await;
    browser.open("/?status=failing").await;
    assert_eq!(browser.text("#workspaces .title").await, "staging");
    browser.sees("#workspaces .why", "failed its verification").await;
}

#[tokio::test]
async fn the_overview_reads_only_the_newest_open_plans_and_says_so() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    let plan_in = async |name: &str, count: usize| {
        let settings = json!({"required_approvals": 0, "on_drift": "off"});
        let workspace = json!({"name": name, "settings": settings, "config": config(name, json!({"a": 1}))});
        server.post("/v1/workspaces", workspace).await.ok();
        for _ in 0..count {
            server.plan(name, json!({"comment": format!("Plan of {name}")})).await;
        }
    };
    plan_in("ready", 1).await;
    for number in 0..65 {
        plan_in(&format!("locked-{number}"), 4).await;
        server.put(&format!("/v1/workspaces/locked-{number}/lock"), json!({"reason": "Wait"})).await.ok();
    }
    let visitor = server.sign_in(ADMIN_TOKEN).await;
    let section = async |address: &str| {
        visitor
            .page(address)
            .await
            .split_once(r#"id="ready""#)
            .unwrap()
            .1
            .split_once("</section>")
            .unwrap()
            .0
            .to_owned()
    };

    let first = section("/").await;
    assert!(first.contains("newest 256 open plans, none waits") && first.contains(r#"href="/?older=true""#), "{first}");
    for address in ["/?older=true", "/?search=of"] {
        let thorough = section(address).await;
        assert!(thorough.contains("Plan of ready") && !thorough.contains("Plan of locked"), "{thorough}");
    }
}
