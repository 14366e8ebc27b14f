//! What a page tells its reader besides its main business, and in which words.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::json;

use super::browser::Browser;
use super::{SETTINGS, assert_holds, page_of, plan_of, start};
use crate::support::{ADMIN_TOKEN, Consul, Server, eventually};

#[tokio::test]
async fn compare_takes_the_times_of_the_command_line() {
    let (_consul, server) = start().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/compare").await;
    browser.fill("#right", "web").await;
    for (left, words) in
        [("web@2h", "only on the right"), ("web@2020-03-04", "only on the right"), ("web@soon", "90m, 2h")]
    {
        browser.fill("#left", left).await;
        browser.follow(".filters button").await;
        browser.sees("#differences", words).await;
    }
}

#[tokio::test]
async fn a_policy_reopens_as_it_was_written_until_it_is_changed_elsewhere() {
    let (_consul, server) = start().await;
    let text = "# Agreed with the DBAs\nworkspaces: [web]\nvalues:\n  - paths: '**/port'\n";
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/policies").await;
    browser.fill("#name", "p").await;
    browser.paste("#definition", text).await;
    browser.follow("#do-save").await;
    browser.open("/policies?edit=p").await;
    assert_eq!(browser.value("#definition").await, text);
    server.put("/v1/policies/p", json!({"workspaces": ["*"]})).await.ok();
    browser.open("/policies?edit=p").await;
    assert!(browser.value("#definition").await.contains("\"*\""));
}

#[tokio::test]
async fn a_freeze_that_has_ended_goes_away() {
    let consul = Consul::start().await;
    let server = Server::configure(&consul.address()).env("KVPLAN_PLAN_RETENTION_SECONDS", "10").run().await;
    server.workspace("web", json!({"format": "kv"})).await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    for (workspaces, until) in [("web", "3s"), ("w*", "2h")] {
        let freeze =
            [("do", "freeze"), ("workspaces", workspaces), ("until", until), ("zone", "UTC"), ("reason", "Sale")];
        admin.submit("/policies", &freeze).await;
    }
    for page in ["/policies", "/workspaces/web"] {
        let is_gone = async || Some(admin.page(page).await).filter(|page| !page.contains("freeze-web-"));
        assert_holds(&eventually("the freeze to go", is_gone).await, "freeze-w-");
    }
    eventually("its deletion", async || (server.items("/v1/policies").await.len() == 1).then_some(())).await;
}

#[tokio::test]
async fn variables_lists_what_is_declared_and_warns_of_what_is_not() {
    let (_consul, server) = start().await;
    let main =
        "variable \"region\" {}\nvariable \"size\" { default = 1 }\noutput \"o\" { value = [var.region, var.size] }";
    server.put("/v1/workspaces/web/config", json!({"format": "terraform", "files": {"main.tf": main}})).await.ok();
    server.put("/v1/workspaces/web/variables/regoin", json!({"value": "eu"})).await.ok();
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/workspaces/web/variables").await;
    let rows = browser.text("#variables tbody tr").await.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["region no value", "size not set here Its default", "does not declare it", "Did you mean region?"] {
        assert_holds(&rows, words);
    }
}

#[tokio::test]
async fn a_page_follows_its_readers_grant_from_a_deep_link_on() {
    let (_consul, server) = start().await;
    let token = server.post("/v1/tokens", json!({"subject": "nia", "grants": [], "groups": ["team"]})).await.ok();
    let browser = Browser::signed_in(&server.url, token["token"].as_str().unwrap(), "/workspaces/web/plans").await;
    browser.sees("h1", "No role yet").await;
    let grant = async |workspaces: &str| {
        server.put("/v1/groups/team", json!({"grants": [{"role": "viewer", "workspaces": workspaces}]})).await.ok()
    };
    grant("web").await;
    browser.sees("#plans", "Applied").await;
    grant("other").await;
    browser.sees("h1", "Not Found").await;
    browser.open("/policies").await;
    server.delete("/v1/groups/team").await.ok();
    browser.sees("h1", "No role yet").await;
}

#[tokio::test]
async fn no_message_is_raw() {
    let (_consul, server) = start().await;
    let plan = page_of(&plan_of(&server, json!({"a": 1})).await);
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let mut replies = Vec::new();
    for (address, words) in [
        ("/?page=two", "whole number"),
        ("/audit?since=soon", "“Since, in UTC” must be a time"),
        ("/search?text=a&workspaces=%7B", "“Workspaces”: the glob"),
        ("/workspaces/web/configuration?version=99999999999999999999", "too large"),
        (&format!("{plan}?action=destroy"), "not one of the choices"),
        (&format!("{plan}?drift=yes"), "true or false"),
    ] {
        replies.push((admin.get(address).await.text, words));
    }
    let forms: [(&str, &[_], &str); 5] = [
        (SETTINGS, &[("do", "rules"), ("required_approvals", "1.5")], "whole number"),
        (SETTINGS, &[("do", "guard"), ("services", "web"), ("seconds", "-1")], "not below 0"),
        ("/issuers", &[("do", "save"), ("trusts", "{}")], "found an object, but expected a list"),
        ("/issuers", &[("do", "save"), ("trusts", "[")], "ends in the middle of a list"),
        ("/policies", &[("do", "save"), ("definition", "workspaces: [web]\nvalues: [x]")], "expected an object"),
    ];
    for (path, fields, words) in forms {
        replies.push((admin.post(path, fields).await.text, words));
    }
    let raw = Regex::new("invalid digit|invalid type|variant|EOF|struct |Unprocessable|Bad Request").unwrap();
    for (page, words) in replies {
        assert_holds(&page, words);
        assert!(!raw.is_match(&page) && page.contains("<form"), "{page}");
    }
}

#[tokio::test]
async fn no_page_has_an_id_twice() {
    let (consul, server) = start().await;
    let main = "variable \"a\" { default = 1 }\noutput \"a\" { value = var.a }";
    server.workspace("shop", json!({"format": "terraform", "files": {"main.tf": main, "config.json": "{}"}})).await;
    server.put("/v1/workspaces/shop/variables/a", json!({"value": 2})).await.ok();
    server.put("/v1/clusters/east", json!({"address": consul.address(), "token": "t"})).await.ok();
    server.put("/v1/groups/team", json!({"grants": []})).await.ok();
    server.put("/v1/variable-sets/all", json!({"workspaces": ["*"], "variables": {"b": {"value": 1}}})).await.ok();
    server.put("/v1/policies/p", json!({"workspaces": ["web"], "freezes": [{"from": "Mon", "to": "Sun"}]})).await.ok();
    server.patch("/v1/workspaces/web/settings", json!({"verify": {"services": ["web"]}})).await.ok();
    plan_of(&server, json!({"a": 1})).await;
    server.post("/v1/rollouts?wait=60", json!({"workspaces": ["web"]})).await.ok();
    consul.put("web/db/host", "hotfix").await;
    let id = Regex::new(r#"\sid="([^"]*)""#).unwrap();
    let mut repeats = Vec::new();
    for (address, reply) in server.sign_in(ADMIN_TOKEN).await.crawl().await {
        let mut ids = BTreeSet::new();
        let again = id.captures_iter(&reply.text).filter(|found| !ids.insert(found[1].to_owned()));
        repeats.extend(again.map(|found| format!("{address} #{}", &found[1])));
    }
    assert_eq!(repeats, Vec::<String>::new());
}
