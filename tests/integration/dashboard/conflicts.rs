//! A form never undoes what its author did not see.

use serde_json::json;

use super::browser::Browser;
use super::{CONFIGURATION, SETTINGS, assert_holds, file, start, token};
use crate::support::{ADMIN_TOKEN, Repository};

#[tokio::test]
async fn an_editor_that_was_left_and_come_back_to_shows_the_others_change_before_it_replaces_it() {
    let (_consul, server) = start().await;
    let files = json!({"a.txt": "one", "b.txt": "two"});
    server.put("/v1/workspaces/web/config", json!({"format": "tree", "prefix": "web/", "files": files})).await.ok();
    let stored = async || server.get("/v1/workspaces/web/config").await.ok()["files"].clone();
    let [a, b] = ["a.txt", "b.txt"].map(|path| format!("#{}", file(path)));
    let other = token(&server, "bea", "planner").await;
    let (ana, bea) = tokio::join!(
        Browser::signed_in(&server.url, ADMIN_TOKEN, CONFIGURATION),
        Browser::signed_in(&server.url, &other, CONFIGURATION)
    );

    ana.fill(&a, "ana's").await;
    ana.follow("a[href$='/plans']").await;
    bea.fill(&a, "bea's").await;
    bea.fill(&b, "also bea's").await;
    bea.follow("#do-save").await;
    ana.leave(async { ana.client.back().await.unwrap() }).await;
    ana.follow("#do-save").await;
    ana.sees("#refusal", "bea saved version 3").await;
    ana.sees("#theirs .added", "bea's").await;
    assert_eq!(stored().await, json!({"a.txt": "bea's", "b.txt": "also bea's"}));

    // A refusal for another reason must not pass for having seen a later version either.
    bea.fill(&b, "bea's last").await;
    bea.follow("#do-save").await;
    ana.click("#more-files summary").await;
    ana.fill("#options", "{").await;
    ana.follow("#do-save").await;
    ana.sees("#theirs .added", "bea's last").await;
    ana.click("#more-files summary").await;
    ana.fill("#options", r#"{"prefix": "web/"}"#).await;
    ana.follow("#do-save").await;
    assert_eq!(stored().await, json!({"a.txt": "ana's", "b.txt": "bea's last"}));
}

#[tokio::test]
async fn an_older_settings_page_changes_only_what_was_edited_in_it() {
    let (_consul, server) = start().await;
    let change = async |patch| server.patch("/v1/workspaces/web/settings", patch).await.ok();
    let receiver =
        |name: &str| json!({"url": format!("http://127.0.0.1:9/{name}"), "events": [format!("plan.{name}")]});
    change(json!({"notifications": [receiver("failed"), receiver("errored")]})).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, SETTINGS).await;
    // As in a tab that is out of sight, or has no script.
    let freeze = async || {
        browser.evaluate("document.querySelectorAll('[data-live]').forEach((part) => part.id += '-old')").await
    };

    freeze().await;
    change(json!({"sensitive": ["web/pw"], "required_approvals": 2, "allow_self_approval": false})).await;
    browser.fill("#ignore", "web/locks/**").await;
    browser.follow("#do-rules").await;
    freeze().await;
    change(json!({"allowed_prefixes": ["web/"]})).await;
    browser.follow("#do-reach").await;
    freeze().await;
    change(json!({"notifications": [receiver("errored")]})).await;
    browser.confirm("[value=silence]").await;
    browser.sees("#refusal", "removed already").await;
    let settings = server.get("/v1/workspaces/web/settings").await.ok();
    let kept = ["sensitive", "required_approvals", "allow_self_approval", "ignore", "allowed_prefixes"];
    assert_eq!(json!(kept.map(|name| &settings[name])), json!([["web/pw"], 2, false, ["web/locks/**"], ["web/"]]));
    assert_eq!(settings["notifications"][0]["events"], json!(["plan.errored"]));

    // A live page follows the other fields, and still knows what this one was typed over.
    browser.open(SETTINGS).await;
    browser.fill("#required_approvals", "1").await;
    change(json!({"required_approvals": 3, "ignore": ["web/new"]})).await;
    browser.until("document.getElementById('ignore').value === 'web/new'").await;
    browser.follow("#do-rules").await;
    browser.sees("#refusal", "“Approvals needed” is now \"3\"").await;
    browser.follow("#do-rules").await;
    assert_eq!(server.get("/v1/workspaces/web/settings").await.ok()["required_approvals"], 1);
}

#[tokio::test]
async fn adding_replaces_nothing_and_a_token_is_never_dropped_unasked() {
    let ((consul, server), repository) = (start().await, Repository::init());
    let (url, address) = (repository.url(), consul.address());
    server
        .put("/v1/repositories/infra", json!({"url": url, "forge": "gitea", "webhook_secret": "s", "token": "t"}))
        .await
        .ok();
    server.put("/v1/clusters/infra", json!({"address": address, "token": "t"})).await.ok();
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/").await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    for (list, field, moved) in
        [("repositories", "url", format!("{url}/")), ("clusters", "address", format!("http://{address}"))]
    {
        let stored = async || server.get(&format!("/v1/{list}/infra")).await.ok();
        let before = stored().await;
        let fields = [("do", "save"), ("name", "infra"), (field, &moved), ("webhook_secret", "s")];
        assert_holds(&admin.post(&format!("/{list}"), &fields).await.text, "&quot;infra&quot; exists already");

        browser.open(&format!("/{list}?edit=infra")).await;
        browser.fill(&format!("#{field}"), &moved).await;
        browser.follow("#do-save").await;
        browser.sees("#refusal", "not sent to a new address").await;
        assert_eq!(stored().await, before);
        browser.click("#remove_token").await;
        browser.follow("#do-save").await;
        assert_eq!((&stored().await[field], &stored().await["has_token"]), (&json!(moved), &json!(false)));
    }
}

#[tokio::test]
async fn testing_a_policy_does_not_pass_for_having_seen_what_another_saved() {
    let (_consul, server) = start().await;
    let save = async |paths| {
        server.put("/v1/policies/p", json!({"workspaces": ["web"], "values": [{"paths": paths}]})).await.ok()
    };
    save("first").await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/policies?edit=p").await;
    browser.replace("#definition", "first", "mine").await;
    save("theirs").await;
    browser.follow("#do-test").await;
    browser.follow("#do-save").await;
    browser.sees("#refusal", "theirs").await;
    assert_eq!(server.get("/v1/policies/p").await.ok()["values"][0]["paths"], "theirs");
    browser.follow("#do-save").await;
    assert_eq!(server.get("/v1/policies/p").await.ok()["values"][0]["paths"], "mine");
}

#[tokio::test]
async fn of_two_tabs_that_set_one_secret_the_second_is_told() {
    let (consul, server) = start().await;
    let repository = Repository::init();
    repository.commit("Start", &[("a", "1")]);
    let secret = json!({"value": "first", "sensitive": true});
    let query = json!({"url": "http://127.0.0.1:9", "query": "up == 0", "token": "first"});
    server.put("/v1/clusters/east", json!({"address": consul.address()})).await.ok();
    server
        .put("/v1/repositories/r", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    server.put("/v1/variable-sets/all", json!({"workspaces": ["*"], "variables": {"pw": secret}})).await.ok();
    server.put("/v1/workspaces/web/variables/pw", secret).await.ok();
    server.patch("/v1/workspaces/web/settings", json!({"verify": {"prometheus": [query]}})).await.ok();
    let (ana, bea) = tokio::join!(
        Browser::signed_in(&server.url, ADMIN_TOKEN, "/"),
        Browser::signed_in(&server.url, ADMIN_TOKEN, "/")
    );
    for (page, field, button) in [
        ("/clusters?edit=east", "#token", "#do-save"),
        ("/repositories?edit=r", "#webhook_secret", "#do-save"),
        ("/variable-sets?edit=all&variable=pw", "#value", "#do-set"),
        ("/workspaces/web/variables?edit=pw", "#value", "#do-set"),
        (SETTINGS, "#prometheus_token", "#do-guard"),
    ] {
        for (tab, secret) in [(&ana, "anas-secret"), (&bea, "beas-secret")] {
            tab.open(page).await;
            tab.paste(field, secret).await;
        }
        ana.follow(button).await;
        ana.sees("#saved", "Saved").await;
        bea.follow(button).await;
        bea.sees("#refusal", "has been changed").await;
        assert!(!bea.client.source().await.unwrap().contains("s-secret"), "{page}");
        bea.paste(field, "beas-secret").await;
        bea.follow(button).await;
        bea.sees("#saved", "Saved").await;
    }
}
