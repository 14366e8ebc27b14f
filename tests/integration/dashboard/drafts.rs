//! Typed text is never lost without a word.

use serde_json::json;

use super::browser::Browser;
use super::{CONFIGURATION, SETTINGS, page_of, plan_of, start};
use crate::support::ADMIN_TOKEN;

#[tokio::test]
async fn an_edit_outlives_a_plan_a_link_another_form_and_the_session() {
    let (_consul, server) = start().await;
    plan_of(&server, json!({"db/host": "10.0.0.6"})).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, CONFIGURATION).await;
    browser.replace("#config", "10.0.0.6", "10.0.0.77").await;
    for away in ["#plan-now", "#versions a[href$='version=1']"] {
        browser.follow(away).await;
        browser.sees("#drafts", "unsaved text").await;
        browser.follow("#drafts a").await;
        assert!(browser.value("#config").await.contains("10.0.0.77"));
    }

    browser.client.delete_all_cookies().await.unwrap();
    browser.follow("#do-save").await;
    browser.sees("#saved", "nothing was done").await;
    browser.leave(browser.sign_in(ADMIN_TOKEN)).await;
    browser.follow("#do-save").await;
    assert_eq!(server.get("/v1/workspaces/web/config").await.ok()["prefixes"]["web/"]["db/host"], "10.0.0.77");
    assert_eq!(browser.evaluate("sessionStorage.length").await, 0);

    browser.open(SETTINGS).await;
    browser.fill("#ignore", "web/locks/**").await;
    browser.fill("#allowed_prefixes", "web/").await;
    browser.follow("#do-reach").await;
    assert_eq!(browser.value("#ignore").await, "web/locks/**");
    browser.follow("#drafts button").await;
    assert_eq!(browser.value("#ignore").await, "");
}

#[tokio::test]
async fn a_review_comment_outlives_a_filter_the_next_page_and_a_button_that_does_not_send_it() {
    let (_consul, server) = start().await;
    let plan = plan_of(&server, (0..150).map(|number| (format!("key{number}"), number)).collect()).await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, &page_of(&plan)).await;
    browser.fill("#comment", "Why so many?").await;
    for away in ["#count-create", "[rel=next]", "#do-cancel"] {
        browser.follow(away).await;
        assert_eq!(browser.value("#comment").await, "Why so many?", "after {away}");
    }
    browser.sees("#saved", "Your comment was not sent").await;
    browser.sees("#status", "Canceled").await;
    browser.sees(".pager", "101–150 of 150").await;
}

#[tokio::test]
async fn what_was_typed_for_one_key_never_comes_back_for_another() {
    let (_consul, server) = start().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/workspaces/web/key?path=web/db/host").await;
    browser.replace("#value", "10.0.0.5", "10.0.0.6").await;
    browser.follow("a[href$='/overrides']").await;
    browser.follow("#overrides a.button").await;
    assert_eq!(browser.value("#value").await, "");
}

#[tokio::test]
async fn a_draft_whose_record_was_deleted_can_still_be_read() {
    let (_consul, server) = start().await;
    server.put("/v1/policies/p", json!({"workspaces": ["web"]})).await.ok();
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/policies?edit=p").await;
    browser.fill("#definition", "An hour of work").await;
    server.delete("/v1/policies/p").await.ok();
    browser.follow("#do-save").await;
    browser.sees("h1", "Not Found").await;
    browser.click("#drafts summary").await;
    browser.sees("#drafts pre", "An hour of work").await;
}
