//! What a reader's effect means for a plan. The readers here are files and declarations, which need no other server.

use reqwest::Method;
use serde_json::json;

use super::{effects, plan, readers, start, templates};
use crate::support::{APP, Api, Consul, Reply, Server, codes, owning};

const TEMPLATE: &str = r#"HOST={{ key "app/host" }} PORT={{ key "app/port" | parseInt }} # only-in-the-template"#;

#[tokio::test]
async fn a_plan_that_breaks_a_reader_is_stopped_unless_its_request_allows_that() {
    let (consul, server) = start(&json!({"app/host": "a", "app/port": "1", "app/other": "1"})).await;
    templates(&server, json!({"web": TEMPLATE, "a-lenient": r#"{{ keyOrDefault "app/host" "b" }}"#})).await;
    server.patch(&format!("{APP}/settings"), json!({"auto_apply": "always"})).await.ok();

    let stopped = plan(&server, &json!({"app/port": "1", "app/other": "2"}), json!({})).await;
    assert_eq!((&stopped["status"], codes(&stopped)), (&json!("errored"), vec!["breaks_reader"]), "{stopped}");
    assert_eq!(effects(&server, &stopped).await, ["blocks files/web", "rewrites files/a-lenient"]);
    assert_eq!(readers(&server, &stopped).await[0]["paths"], json!(["app/host"]));
    assert_eq!(server.changes(&stopped).await.len(), 2);
    server.act(&stopped, "apply").await.problem(409, "breaks_reader");
    let text = server.request(Method::GET, &Api::plan_path(&stopped, "")).header("accept", "text/plain");
    let text = Reply::of(text).await.text;
    let visitor = server.sign_in(crate::support::ADMIN_TOKEN).await;
    let page = visitor.page(&format!("/plans/{}", stopped["id"].as_str().unwrap())).await;
    for shown in [text, page] {
        assert!(shown.contains("so its next start hangs") && !shown.contains("only-in-the-template"), "{shown}");
    }

    let allowed = server.plan("app", json!({"break_readers": true})).await;
    assert_eq!((&allowed["status"], &allowed["diagnostics"][0]["severity"]), (&json!("approved"), &json!("warning")));
    assert_eq!(server.apply(&allowed).await["status"], "applied");
    assert_eq!(consul.keys().await, json!({"app/port": "1", "app/other": "2"}));
    let audit = server.items("/v1/audit?action=plan.apply").await;
    assert_eq!(audit[0]["detail"]["broken_readers"], json!(["files/web"]));

    let later = plan(&server, &json!({"app/port": "ten"}), json!({})).await;
    assert_eq!(later["status"], "applied", "a reader that was broken before stops nothing: {later}");
    assert_eq!(readers(&server, &later).await[0]["already_broken"], true);
}

#[tokio::test]
async fn a_revert_and_broken_glass_only_warn() {
    let (_consul, server) = start(&json!({"app/host": "a"})).await;
    server.apply(&plan(&server, &json!({"app/host": "a", "app/port": "1"}), json!({})).await).await;
    templates(&server, json!({"web": TEMPLATE})).await;
    for (request, status) in [
        (json!({"mode": "destroy"}), "errored"),
        (json!({"set": {"app/port": "ten"}}), "errored"),
        (json!({"mode": "revert"}), "approved"),
    ] {
        let made = server.plan("app", request).await;
        assert_eq!((made["status"].as_str().unwrap(), codes(&made)), (status, vec!["breaks_reader"]), "{made}");
    }
    let responder = server.person("rita", &[("responder", "app")]).await;
    let glass = responder.plan("app", json!({"remove": ["app/host"], "break_glass": true, "comment": "Now"})).await;
    let applied = responder.apply(&glass).await;
    assert_eq!((&applied["status"], codes(&applied)), (&json!("applied"), vec!["breaks_reader"]));
}

#[tokio::test]
async fn the_apply_checks_again_with_the_keys_of_others() {
    let (consul, server) = start(&json!({"app/blue": "1", "app/green": "1"})).await;
    consul.put("shared/side", "blue").await;
    templates(&server, json!({"web": r#"{{ key (print "app/" (key "shared/side")) }}"#})).await;
    let harmless = plan(&server, &json!({"app/blue": "1"}), json!({})).await;
    assert!(effects(&server, &harmless).await.is_empty());

    consul.put("shared/side", "green").await;
    let stale = server.apply(&harmless).await;
    assert_eq!((&stale["status"], codes(&stale)), (&json!("stale"), vec!["breaks_reader"]), "{stale}");
    assert_eq!(effects(&server, &stale).await, ["blocks files/web"]);
    assert_eq!(consul.keys().await["app/green"], "1");
}

#[tokio::test]
async fn a_policy_and_a_rollout_see_the_readers() {
    let (_consul, server) = start(&json!({"app/host": "a", "app/port": "1"})).await;
    templates(&server, json!({"one": TEMPLATE, "two": TEMPLATE})).await;
    let open = plan(&server, &json!({"app/host": "b", "app/port": "1"}), json!({})).await;
    let condition = r#"sum(concat([0], [for r in plan.readers : r.instances if r.effect == "rewrites"])) <= 1"#;
    let policy = json!({"workspaces": ["app"], "rules": [{"condition": condition, "message": "too many at once"}]});
    server.put("/v1/policies/calm", policy).await.ok();
    assert_eq!(server.settled(&open).await["status"], "errored", "an open plan is judged again");
    assert_eq!(codes(&server.plan("app", json!({})).await), ["policy_violation"]);
    server.delete("/v1/policies/calm").await.ok();

    server.put(&format!("{APP}/config"), owning(&json!({"app/host": "a"}))).await.ok();
    let visitor = server.sign_in(crate::support::ADMIN_TOKEN).await;
    for (break_readers, status) in [(false, "halted"), (true, "planned")] {
        let request = json!({"workspaces": ["app"], "break_readers": break_readers});
        let rollout = server.post("/v1/rollouts?wait=60", request).await.ok();
        assert_eq!(rollout["status"], status);
        let path = format!("/rollouts/{}", rollout["id"].as_str().unwrap());
        let text =
            Reply::of(server.request(Method::GET, &format!("/v1{path}")).header("accept", "text/plain")).await.text;
        for shown in [text, visitor.page(&path).await] {
            assert!(shown.contains("files/two") && shown.contains("so its next start hangs"), "{shown}");
        }
    }
}

#[tokio::test]
async fn no_answer_quotes_a_secret_and_a_preview_does_not_depend_on_one() {
    let secret = |value: &str| json!({"value": value, "sensitive": true});
    let (consul, server) =
        start(&json!({"app/secret": secret("hunter2"), "app/db/hunter2": "1", "app/guess": "x"})).await;
    consul.put("theirs/name", "of-another-team").await;
    let files = json!({
        "path": r#"{{ key (print "app/db/" (key "app/secret")) }}"#,
        "foreign": r#"{{ if eq (key "app/guess") "y" }}{{ key (print "app/" (key "theirs/name")) }}{{ end }}"#,
        "oracle": r#"{{ if eq (key "app/guess") (key "app/secret") }}{{ key "app/absent" }}{{ end }}"#,
    });
    templates(&server, files).await;
    let keys = |password, guess| json!({"app/secret": secret(password), "app/db/hunter2": "1", "app/guess": guess});

    let previewer = server.person("pat", &[("previewer", "app")]).await;
    let mut answers = Vec::new();
    for guess in ["hunter2", "wrong"] {
        let preview = previewer.plan("app", json!({"config": owning(&keys("hunter2", guess))})).await;
        answers.push((preview["status"].clone(), readers(&previewer, &preview).await));
    }
    assert_eq!(answers[0], answers[1]);

    let rotated = plan(&server, &keys("swordfish", "y"), json!({})).await;
    assert_eq!(effects(&server, &rotated).await, ["blocks files/foreign", "blocks files/path"]);
    let said = format!("{rotated} {:?}", readers(&server, &rotated).await);
    assert!(!said.contains("swordfish") && !said.contains("of-another-team"), "{said}");
}

#[tokio::test]
async fn a_key_that_the_token_is_denied_is_unknown_and_hides_no_harm() {
    let consul = Consul::start_with_acls().await;
    let token =
        consul.token(r#"key_prefix "app/" { policy = "write" } key_prefix "_kvplan/" { policy = "write" }"#).await;
    let server = Server::configure(&consul.address()).env("CONSUL_HTTP_TOKEN", &token).run().await;
    consul.put("theirs/a", "1").await;
    crate::support::create_app(&server).await;
    server.applied(&json!({"app/side": "blue", "app/blue": "1"})).await;
    templates(&server, json!({"web": r#"{{ key "theirs/a" }}{{ key (print "app/" (key "app/side")) }}"#})).await;
    let stopped = plan(&server, &json!({"app/side": "blue"}), json!({})).await;
    assert_eq!((&stopped["status"], codes(&stopped)), (&json!("errored"), vec!["breaks_reader"]), "{stopped}");
}
