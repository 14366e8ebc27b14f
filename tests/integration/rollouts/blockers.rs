//! One answer to "why is this not applied?", wherever it is asked.

use reqwest::Method;
use serde_json::json;

use super::stages::{FOR_EVER, Stages, blocker_kinds};
use super::{config, create, upload};
use crate::support::{ADMIN_TOKEN, Api, Reply};

#[tokio::test]
async fn the_plan_the_workspace_the_text_and_the_page_name_the_same_root_cause() {
    let stages = Stages::start(FOR_EVER, "report").await;
    create(&stages, "dev", json!({})).await;
    stages.patch("/v1/workspaces/staging/settings", json!({"after": ["dev"]})).await.ok();
    upload(&stages, "dev", "new", "old").await;
    upload(&stages, "prod", "new", "old").await;
    stages.put("/v1/workspaces/prod/lock", json!({"reason": "Release"})).await.ok();

    let plan = stages.plan("prod", json!({})).await;
    assert_eq!(blocker_kinds(&plan), ["lock", "order"]);
    let order = &plan["blockers"][1];
    assert_eq!([&order["workspace"], &order["needs_person"]], [&json!("dev"), &json!(true)]);
    let workspace = stages.get("/v1/workspaces/prod").await.ok();
    assert_eq!(workspace["blockers"], plan["blockers"]);

    let text =
        Reply::of(stages.request(Method::GET, &Api::plan_path(&plan, "")).header("accept", "text/plain")).await.text;
    let page = stages.sign_in(ADMIN_TOKEN).await.page(&format!("/plans/{}", plan["id"].as_str().unwrap())).await;
    let shown = stages.server.command().args(["workspace", "show", "prod"]).output().unwrap().stdout;
    for said in [text, page, workspace["sync_reason"].to_string(), String::from_utf8(shown).unwrap()] {
        assert!(said.contains("comes first, and is not ready") && !said.contains("ready to apply"), "{said}");
    }
    let viewer = stages.person("vic", &[("viewer", "prod")]).await;
    assert!(!viewer.get(&Api::plan_path(&plan, "")).await.ok()["blockers"].to_string().contains("dev"));
}

#[tokio::test]
async fn what_a_person_wrote_is_overwritten_only_once_a_person_approves() {
    let stages = Stages::start(FOR_EVER, "report").await;
    let unattended = json!({"required_approvals": 0, "auto_apply": "always"});
    create(&stages, "web", unattended.clone()).await;
    upload(&stages, "web", "old", "banner").await;
    let first = json!({"format": "kv", "keys": {"first/a": "3"}});
    stages.post("/v1/workspaces", json!({"name": "first", "config": first, "settings": unattended})).await.ok();

    for (name, path, value) in [("web", "web/a", "old"), ("first", "first/a", "3")] {
        stages.consul.put(path, "hotfix").await;
        let plan = stages.plan(name, json!({})).await;
        assert_eq!((&plan["status"], blocker_kinds(&plan)), (&json!("approved"), vec!["approvals"]));
        assert_eq!(stages.consul.keys().await[path], "hotfix");
        stages.act(&plan, "approve").await.ok();
        stages.until(path, value).await;
    }

    // A value that is there already is overwritten by nothing.
    stages.consul.put("web/c", "same").await;
    stages.put("/v1/workspaces/web/config", config("web", json!({"a": "new", "b": "banner", "c": "same"}))).await.ok();
    assert_eq!(stages.plan("web", json!({})).await["status"], "applied");
}
