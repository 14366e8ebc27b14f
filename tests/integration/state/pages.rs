use serde_json::json;

use super::hold;
use crate::support::{ADMIN_TOKEN, APP, Rig};

#[tokio::test]
async fn the_dashboard_edits_keeps_releases_and_finds_a_key() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "<b>1", "app/b": "1"})).await;
    let then = jiff::Timestamp::now();
    rig.consul.put("app/b", "hotfix").await;
    let admin = rig.sign_in(ADMIN_TOKEN).await;
    assert!(admin.page("/workspaces/app/drift?wait=true").await.contains("order=keep"));
    assert!(admin.page("/workspaces/app/key?path=app/a").await.contains("&lt;b&gt;1</textarea>"));

    for (action, order, path, count) in [
        ("override", "keep", "app/b", 1),
        ("override", "set", "app/a", 2),
        ("override", "release", "app/a", 1),
        ("configure", "set", "app/c", 1),
    ] {
        let fields = [("do", action), ("order", order), ("path", path), ("value", "x\r\ny"), ("comment", "Incident 7")];
        assert_eq!(admin.post("/workspaces/app/key", &fields).await.status, 303);
        rig.apply(&rig.settled(&rig.items(&format!("{APP}/plans")).await[0]).await).await;
        assert_eq!(rig.get(APP).await.ok()["override_count"], count);
    }
    assert_eq!(rig.consul.keys().await, json!({"app/a": "<b>1", "app/b": "hotfix", "app/c": "x\ny"}));

    hold(&rig, json!({"remove": ["app/a"]})).await;
    for (page, words) in [
        ("/workspaces/app/overrides".to_owned(), "Incident 7"),
        ("/workspaces/app".to_owned(), "2 overrides"),
        ("/workspaces/app".to_owned(), "overridden"),
        (format!("/workspaces/app?at={then}"), "&lt;b&gt;1"),
        ("/search?text=hotf".to_owned(), "app/b"),
        (format!("/compare?left=app@{then}&right=app"), "only on the right"),
        ("/audit.csv?action=plan.apply".to_owned(), "admin,plan.apply,app"),
    ] {
        assert!(admin.page(&page).await.contains(words), "{page}");
    }
}
