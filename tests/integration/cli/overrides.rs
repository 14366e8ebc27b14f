use serde_json::json;

use super::Shell;

#[tokio::test]
async fn an_incident_is_one_command_at_each_step() {
    let shell = Shell::start().await;
    let says = |line: &str, words: &str| {
        let ran = shell.run(line);
        assert!(ran.code == 0 && ran.out.contains(words), "{line}: {ran:?}");
    };
    for host in ["good", "bad"] {
        let config = json!({"format": "kv", "prefixes": {"web/": {"flag": "on", "host": host}}});
        shell.server.put("/v1/workspaces/web/config", config).await.ok();
        shell.server.converge("web").await;
    }
    says("revert --pin --auto-approve", "is applied");
    let responder = shell.server.issue("rita", &[("responder", "web")]).await;
    let flip = "override set web/flag off --break-glass -m Outage --auto-approve";
    assert_eq!(shell.run_as(responder["token"].as_str().unwrap(), flip).code, 0);
    shell.consul.put("web/limit", "-5").await;
    says("override keep --all --auto-approve", "-5");
    assert_eq!(shell.consul.keys().await, json!({"web/flag": "off", "web/host": "good", "web/limit": "-5"}));

    says("override list", "Outage");
    says("workspace list", "OVERRIDES");
    says("search goo", "web/host");
    says("history web/flag", "rita");
    says("keys --at 0s", "web/limit");
    says("diff web@1h web", "+ limit  (only on the right");
    says("audit --since 1h --action plan.break_glass --csv", "rita");
    says("override release web/flag web/limit --auto-approve", "1 update, 1 delete");
    assert_eq!(shell.run("search goo -w wbe").code, 1);
    assert!(shell.run("keys --at soon").err.contains("give a time as"));
}
