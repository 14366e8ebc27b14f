//! A setting that makes no sense is refused, with nothing changed.

use serde_json::json;

use super::{kv, start};

#[tokio::test]
async fn nonsense_is_refused_and_changes_nothing() {
    let (_consul, server) = start().await;
    server.workspace("web", kv(json!({"web/a": 1}))).await;
    server.plan("web", json!({})).await;
    let everything = async || (server.items("/v1/workspaces").await, server.items("/v1/audit").await);
    let before = everything().await;

    let globs = ["", "web/[", "web/{a,b", "a}", "***", "[z-a]", "a\\", "/web/**", " web/**", "web/**\n"]
        .map(|glob| json!(["fine/*", glob]));
    let prefixes = ["/", "/web/", "web/*", "web//", "web/../", " web/"].map(|prefix| json!([prefix]));
    let mut cases = vec![
        ("ignore", json!("web/**")),
        ("sensitive", json!(vec!["a"; 1001])),
        ("required_approvals", json!(-1)),
        ("required_approvals", json!(1.5)),
        ("required_approvals", json!(101)),
        ("allow_self_approval", json!("no")),
        ("auto_apply", json!(true)),
        ("on_drift", json!("fix")),
        ("whitespace", json!("trim")),
        ("cluster", json!("nowhere")),
        ("source", json!({"repository": "nowhere", "branch": "main", "format": "tree"})),
        ("notifications", json!([{"url": "ftp://127.0.0.1/"}])),
        ("notifications", json!([{"url": "http://127.0.0.1/", "events": ["plan.done"]}])),
        ("required_aprovals", json!(2)),
    ];
    cases.extend(globs.iter().flat_map(|globs| [("ignore", globs.clone()), ("sensitive", globs.clone())]));
    cases.extend(prefixes.map(|prefixes| ("allowed_prefixes", prefixes)));
    for (field, value) in cases {
        // A good field beside the bad one must not get through either.
        let mut settings = json!({"whitespace": "ignore", "required_approvals": 0});
        settings[field] = value;
        let changed = server.patch("/v1/workspaces/web/settings", settings.clone()).await;
        let created = server.post("/v1/workspaces", json!({"name": "new", "settings": settings})).await;
        for reply in [changed, created] {
            assert!(matches!(reply.status, 400 | 422) && reply.text.contains(field), "{settings}: {}", reply.text);
        }
    }
    assert_eq!(everything().await, before);
}
