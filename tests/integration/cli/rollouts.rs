use serde_json::json;

use super::Shell;

#[tokio::test]
async fn a_glob_makes_a_rollout_and_an_apply_fails_unless_it_is_verified() {
    let shell = Shell::start().await;
    for name in ["web-a", "web-b"] {
        shell.server.workspace(name, json!({"format": "kv", "prefixes": {format!("{name}/"): {"size": 1}}})).await;
    }
    let planned = shell.run("plan -w web-* --detailed-exitcode");
    assert_eq!((planned.code, planned.out.matches("+ size").count()), (2, 1), "{planned:?}");
    let id = shell.server.items("/v1/rollouts").await[0]["id"].as_str().unwrap().to_owned();
    shell.server.patch("/v1/workspaces/web-b/settings", json!({"allow_self_approval": false})).await.ok();
    shell.run(&format!("rollout approve {id}")).prints("Not approved in web-b: you asked for this plan");
    shell.server.patch("/v1/workspaces/web-b/settings", json!({"allow_self_approval": true})).await.ok();
    assert!(shell.run("apply -w web-* --auto-approve").out.contains("is done"));
    assert!(shell.run("rollout list").out.contains("halted"), "the first one's plans are stale now");
    let halted = shell.server.items("/v1/rollouts").await[1]["id"].clone();
    let halted = halted.as_str().unwrap();
    shell.run(&format!("rollout cancel {halted} -m Superseded")).exits(0);
    shell.run(&format!("rollout show {halted}")).prints("Canceled by admin: Superseded");

    assert_eq!(shell.run(r#"workspace set -w web-a verify={"services":["absent"]}"#).code, 0);
    shell.consul.put("web-a/size", "2").await;
    let applied = shell.run("apply -w web-a --auto-approve");
    assert!(applied.code == 1 && applied.err.contains("verification inconclusive"), "{applied:?}");
    let plan = shell.server.get("/v1/workspaces/web-a").await.ok()["last_applied_plan"].clone();
    assert!(shell.run(&format!("verify {} passed -m Fine", plan.as_str().unwrap())).out.contains("passed"));
}
