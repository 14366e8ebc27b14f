//! A page says only what is true, and hides no change.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::browser::Browser;
use super::{assert_holds, page_of, plan_of, start, token, web};
use crate::support::{ADMIN_TOKEN, Consul, Repository, Server, eventually};

#[tokio::test]
async fn an_open_page_follows_freezes_rules_workspaces_and_its_session() {
    let (_consul, server) = start().await;
    let plan = plan_of(&server, json!({"db/host": "10.0.0.6"})).await;
    server.act(&plan, "approve").await.ok();
    let olga = server.issue("olga", &[("admin", "*")]).await;
    let browser = Browser::signed_in(&server.url, olga["token"].as_str().unwrap(), &page_of(&plan)).await;
    let rules = async {
        server.put("/v1/workspaces/web/lock", json!({"reason": "Release week"})).await.ok();
        browser.sees("#apply-reason", "Release week").await;
        server.patch("/v1/workspaces/web/settings", json!({"allow_self_approval": false})).await.ok();
        browser.sees(".activity", "no longer counts").await;
    };
    browser.without_a_reload(rules).await;

    browser.open("/").await;
    let workspaces = async {
        server.workspace("shop", json!({"format": "kv"})).await;
        browser.sees("#workspaces", "shop").await;
        server.delete("/v1/workspaces/web?forget=true").await.ok();
        browser.until("!document.getElementById('workspaces').innerText.includes('web')").await;
    };
    browser.without_a_reload(workspaces).await;
    browser.open("/workspaces/shop").await;
    server.delete("/v1/workspaces/shop").await.ok();
    browser.sees("h1", "Not Found").await;
    browser.open("/clusters").await;
    server.delete(&format!("/v1/tokens/{}", olga["id"].as_str().unwrap())).await.ok();
    browser.sees("h1", "Sign in").await;
}

#[tokio::test]
async fn the_overview_lists_and_searches_every_plan_that_waits() {
    let (_consul, server) = start().await;
    for number in 0..25 {
        let name = format!("team{number}");
        server.workspace(&name, json!({"format": "kv", "keys": {&name: "on"}})).await;
        let plan = server.plan(&name, json!({"comment": format!("Ticket {}", 700 + number)})).await;
        if number < 2 {
            server.act(&plan, "approve").await.ok();
        }
    }
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/?awaiting_page=3").await;
    browser.sees("#awaiting", "21–23 of 23").await;
    browser.sees("#ready", "Ticket 701").await;
    browser.fill("#search", "ticket 717").await;
    browser.until("document.querySelectorAll('.waiting .row').length === 1").await;
    browser.sees("#awaiting", "team17").await;
}

#[tokio::test]
async fn the_reviewer_sees_a_change_wherever_it_is() {
    let (_consul, server) = start().await;
    let keys = |indent: usize, port: u8, heart: &str| {
        let lines = (0..600).map(|n| format!("{:indent$}\"s{n}\": {},\n", "", if n == 400 { port } else { 80 }));
        let blob = BASE64_STANDARD.encode([&[0xff; 40][..], &[port], &[0; 40]].concat());
        json!({"json": format!("{{\n{}\"end\": 1}}", lines.collect::<String>()), "blob": {"base64": blob}, "heart": heart})
    };
    server.apply(&plan_of(&server, keys(2, 80, "❤")).await).await;
    let plan = plan_of(&server, keys(4, 81, "❤\u{fe0f}")).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, &page_of(&plan)).await;
    for (part, text) in [
        (".fields .added", "s400: 81"),
        (".numbered .added", "\"s400\": 81"),
        (".added .offset", "00000020"),
        (".added mark", "51"),
        (".escape", "fe0f"),
    ] {
        browser.sees(part, text).await;
    }
}

#[tokio::test]
async fn a_small_change_is_small_and_in_sight_on_the_page_and_in_the_text() {
    let (_consul, server) = start().await;
    let bytes: Vec<u8> = (0..250).flat_map(|n| *blake3::hash(&[n]).as_bytes()).collect();
    let digits = hex::encode(&bytes[..400]);
    let keys = |is_new: bool| {
        let pick = |old: &'static str, new: &'static str| if is_new { new } else { old };
        let fields: String = (0..30).map(|n| format!("{}f{n}: 1\n", pick("  ", "    "))).collect();
        json!({
            "hex": format!("{}{}{}", &digits[..700], pick("0", "x"), &digits[701..]),
            "host": pick("paypal", "p\u{430}ypal"),
            "yaml": format!("a: 1\n---\nserver:\n{fields}{}tls: true\n", pick("  ", "")),
            "list": format!("[{}{}]", pick("", "777,"), Vec::from_iter((0..100).map(|n| n.to_string())).join(",")),
            "blob": {"base64": BASE64_STANDARD.encode([&bytes[..100], pick("", "!").as_bytes(), &bytes[100..]].concat())},
        })
    };
    server.apply(&plan_of(&server, keys(false)).await).await;
    let plan = plan_of(&server, keys(true)).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, &page_of(&plan)).await;
    for (key, part, expected) in [
        ("hex", ".added mark", "x"),
        ("host", ".escape", r"\u{430}"),
        ("yaml", ".fields .text", "document 2: tls: true\ndocument 2: server.tls: true"),
        ("list", ".fields .text", "[0]: 777"),
        ("blob", "mark", "21"),
        ("blob", ".offset", "00000060\n00000060"),
    ] {
        assert_eq!(browser.text(&format!(".change:has([title='web/{key}']) {part}")).await, expected);
    }
    let request = server.request(reqwest::Method::GET, &format!("/v1{}", page_of(&plan)));
    let text = crate::support::Reply::of(request.header("accept", "text/plain")).await.text;
    for words in ["from character 701", r"p\u{430}ypal", "- document 2: server.tls", "+ [0]: 777", "+ 00000060"] {
        assert_holds(&text, words);
    }
    assert!(text.lines().count() < 60 && !text.contains("whitespace"), "{text}");
}

#[tokio::test]
async fn an_operator_plans_a_revert_and_both_pages_say_what_follows() {
    let (_consul, server) = start().await;
    let applied = server.apply(&plan_of(&server, json!({"db/host": "10.0.0.6"})).await).await;
    server.patch("/v1/workspaces/web/settings", json!({"auto_apply": "always"})).await.ok();
    let token = token(&server, "olga", "operator").await;
    let olga = server.sign_in(&token).await;
    server
        .with_token(&token)
        .post("/v1/workspaces/web/plans", json!({"mode": "destroy"}))
        .await
        .problem(403, "forbidden");

    let revert = olga.submit(&page_of(&applied), &[("do", "revert")]).await;
    let plan = server.get(&format!("/v1{revert}?wait=60")).await.ok();
    let page = olga.page(&revert).await;
    assert!(page.contains("turns auto-apply off") && !page.contains("may start the apply"), "{page}");
    server.apply(&plan).await;
    let page = olga.page(&page_of(&applied)).await;
    assert!(page.contains("This plan was reverted") && page.contains(&revert), "{page}");
}

#[tokio::test]
async fn a_destroy_says_what_it_does_and_hides_what_the_newest_configuration_marks() {
    let (_consul, server) = start().await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let destroy = async |name| admin.page(&page_of(&server.plan(name, json!({"mode": "destroy"})).await)).await;
    server
        .put("/v1/workspaces/web/config", web(json!({"db/host": {"value": "10.0.0.5", "sensitive": true}})))
        .await
        .ok();
    let page = destroy("web").await;
    assert!(page.contains("is sensitive") && !page.contains("10.0.0.5"), "{page}");

    server.workspace("flags", json!({"format": "kv", "keys": {"beta": {"value": "on", "delete": false}}})).await;
    assert_holds(&destroy("flags").await, "nothing to destroy");
    server.converge("flags").await;
    assert_holds(&destroy("flags").await, "and delete none");
}

#[tokio::test]
async fn every_drifted_key_is_tagged_and_history_marks_a_hand_edit() {
    let (consul, server) = start().await;
    let keys: Map<String, Value> = (0..120).map(|number| (format!("key{number:03}"), json!("on"))).collect();
    let paths: Vec<String> = keys.keys().map(|name| format!("web/{name}")).collect();
    let deleting = server.apply(&plan_of(&server, keys.into()).await).await;
    consul.write(paths.iter().map(|path| (&**path, Some((&b"off"[..], 0))))).await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let tags = async || admin.page("/workspaces/web").await.matches("</svg>drift<").count();
    eventually("every key to be tagged", async || (tags().await == 120).then_some(())).await;

    server.converge("web").await;
    assert_holds(&admin.page("/workspaces/web/history?path=web/key000").await, "was a hand edit");
    assert_holds(&admin.page(&page_of(&deleting)).await, "/workspaces/web/history?path=web%2Fdb%2Fhost");
}

#[tokio::test]
async fn a_cluster_or_a_repository_that_does_not_work_says_so_until_it_does() {
    let (consul, repository) = (Consul::start_with_acls().await, Repository::init());
    let server = Server::start(&consul.address()).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/clusters").await;
    browser.fill("#name", "east").await;
    browser.fill("#address", &consul.address()).await;
    browser.fill("#token", &consul.token(r#"key_prefix "other/" { policy = "read" }"#).await).await;
    browser.follow("#do-save").await;
    browser.sees("#failing", "may not write").await;
    assert_eq!(server.post("/v1/clusters/east/check", json!({})).await.ok()["works"], false);

    let folder = tempfile::tempdir().unwrap();
    let later = folder.path().join("later.git").display().to_string();
    browser.open("/repositories").await;
    for (field, text) in [("#name", "infra"), ("#url", &later), ("#webhook_secret", "s")] {
        browser.fill(field, text).await;
    }
    browser.follow("#do-save").await;
    browser.sees(".state", "failing").await;
    repository.commit("Start", &[("a", "1")]);
    repository.git(&["clone", "--quiet", "--bare", ".", &later]);
    browser.follow("[value=check]").await;
    browser.sees(".state", "works").await;
}

#[tokio::test]
async fn tokens_show_their_use_and_warn_of_what_a_grant_reaches() {
    let (_consul, server) = start().await;
    let token = server.issue("pia", &[("planner", "web"), ("viewer", "wbe")]).await;
    server.patch("/v1/workspaces/web/settings", json!({"allowed_prefixes": [""]})).await.ok();
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let page = admin.page("/tokens").await;
    for text in [
        token["id"].as_str().unwrap(),
        "Never used",
        "reaches web, where every path is allowed",
        "wbe matches no workspace",
    ] {
        assert_holds(&page, text);
    }
    server.patch("/v1/workspaces/web/settings", json!({"allowed_prefixes": null})).await.ok();
    server.with_token(token["token"].as_str().unwrap()).get("/v1/whoami").await.ok();
    let is_used = async || Some(admin.page("/tokens").await).filter(|page| page.contains("Last used"));
    assert!(!eventually("the use to be noted", is_used).await.contains("every path is allowed"));
    assert!(server.items("/v1/tokens").await[0]["last_used_at"].is_string());
}

#[tokio::test]
async fn a_workspaces_admin_sees_nothing_of_an_earlier_one_of_its_name() {
    let (_consul, server) = start().await;
    server.delete("/v1/workspaces/web?forget=true").await.ok();
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    let entries = server.person("olga", &[("admin", "web")]).await.items("/v1/audit").await;
    assert_eq!(entries.iter().map(|entry| &entry["action"]).collect::<Vec<_>>(), ["workspace.create"]);
    assert!(server.items("/v1/audit?workspace=web").await.len() > 5);
}
