//! How a set's values reach a plan, and what a change to one does.

use serde_json::{Value, json};

use super::{SET, assert_unseen, fails_with, owning, printed, standing, start, using};
use crate::support::{ADMIN_TOKEN, Api, Consul, Gitea, Postgres, Repository, Server, eventually};

async fn share(api: &Api, password: &str) -> Value {
    let variables = json!({"password": {"value": password, "sensitive": true}, "region": {"value": "eu"}});
    api.put(SET, json!({"workspaces": ["prod-*"], "variables": variables})).await.ok()
}

#[tokio::test]
async fn a_rotation_is_one_put_and_one_apply_on_any_replica() {
    let (consul, postgres) = (Consul::start().await, Postgres::start().await);
    let url = postgres.create_database().await;
    let replica = || Server::configure(&consul.address()).on_postgres(&url).run();
    let (server, other) = (replica().await, replica().await);
    share(&server, "first-secret").await;
    for (name, variable) in
        [("prod-a", "password"), ("prod-b", "password"), ("prod-c", "region"), ("prod-own", "password")]
    {
        server.workspace(name, using(&[variable])).await;
    }
    server.put("/v1/workspaces/prod-own/variables/password", json!({"value": "its own"})).await.ok();
    for name in ["prod-a", "prod-b", "prod-c", "prod-own"] {
        assert_eq!(server.converge(name).await["diagnostics"], json!([]));
    }
    consul.put("prod-b/password", "by hand").await;
    consul.put("prod-c/region", "by hand").await;
    let (open, bystander) = (server.plan("prod-b", json!({})).await, server.plan("prod-c", json!({})).await);

    assert_eq!(share(&other, "second-secret").await["affected"], json!(["prod-a", "prod-b"]));
    assert_eq!(share(&other, "second-secret").await["version"], 2);
    assert_eq!(server.settled(&open).await["status"], "stale");
    assert_eq!(server.apply(&bystander).await["status"], "applied");
    assert_eq!([standing(&server, "prod-a").await, standing(&server, "prod-own").await], ["out_of_sync", "in_sync"]);
    let output = server.command().args(["apply", "-w", "prod-*", "--auto-approve"]).output().unwrap();
    assert!(output.status.success() && !printed(&output).contains("-secret"), "{}", printed(&output));
    let expected = json!({"prod-a/password": "second-secret", "prod-b/password": "second-secret",
        "prod-c/region": "eu", "prod-own/password": "its own"});
    assert_eq!((consul.keys().await, standing(&other, "prod-a").await), (expected, json!("in_sync")));

    // A revert goes back to the old value, and so does the set.
    server.apply(&server.plan("prod-a", json!({"mode": "revert"})).await).await;
    assert_eq!(consul.keys().await["prod-a/password"], "first-secret");
    assert_eq!(standing(&server, "prod-a").await, "out_of_sync");
    share(&server, "first-secret").await;
    assert_eq!(standing(&server, "prod-a").await, "in_sync");
    server.delete("/v1/workspaces/prod-own/variables/password").await.ok();
    server.converge("prod-own").await;
    assert_eq!(consul.keys().await["prod-own/password"], "first-secret");
    server.delete(SET).await.with_status(204);
    fails_with(&server, "prod-a", "invalid_variable", "has no value").await;
    assert_unseen(&server, &["first-secret", "second-secret"]).await;
}

#[tokio::test]
async fn a_repair_and_a_release_use_what_was_applied() {
    let (consul, server) = start().await;
    share(&server, "applied").await;
    server.workspace("prod-a", using(&["password"])).await;
    server.converge("prod-a").await;
    let responder = server.person("rui", &[("responder", "*")]).await;
    let order = async |request: Value| {
        let plan = responder.plan("prod-a", request).await;
        assert_eq!(server.apply(&plan).await["status"], "applied");
    };
    order(json!({"set": {"prod-a/password": "held"}, "comment": "Incident"})).await;
    share(&server, "unapplied").await;
    order(json!({"release": ["prod-a/password"], "comment": "Over"})).await;
    assert_eq!(consul.keys().await["prod-a/password"], "applied");

    server.patch("/v1/workspaces/prod-a/settings", json!({"on_drift": "plan"})).await.ok();
    consul.put("prod-a/password", "by hand").await;
    let repair =
        async || server.items("/v1/workspaces/prod-a/plans").await.into_iter().find(|plan| plan["origin"] == "drift");
    server.apply(&server.settled(&eventually("the repair", repair).await).await).await;
    assert_eq!(consul.keys().await["prod-a/password"], "applied");
    assert_eq!(standing(&server, "prod-a").await, "out_of_sync");
}

#[tokio::test]
async fn whoever_changed_a_value_does_not_approve_it() {
    let (_consul, server) = start().await;
    let [ana, bo] = [server.person("ana", &[("admin", "*")]).await, server.person("bo", &[("admin", "*")]).await];
    share(&ana, "one").await;
    server.workspace("prod-a", using(&["password"])).await;
    server.patch("/v1/workspaces/prod-a/settings", json!({"allow_self_approval": false})).await.ok();
    for (editor, other, next) in [(&ana, &bo, "two"), (&bo, &ana, "three")] {
        let plan = server.plan("prod-a", json!({})).await;
        assert_eq!(editor.act(&plan, "approve").await.json["code"], "self_approval");
        other.apply(&plan).await;
        share(other, next).await;
    }
}

#[tokio::test]
async fn sets_that_differ_fail_the_plans_that_use_them() {
    let (consul, server) = start().await;
    share(&server, "first-secret").await;
    server.workspace("prod-a", using(&["password", "region"])).await;
    server.workspace("prod-b", using(&["region"])).await;
    let rival = json!({"password": {"value": "rival-secret", "sensitive": true}, "region": {"value": "eu"}});
    server.put("/v1/variable-sets/rival", json!({"workspaces": ["*"], "variables": rival})).await.with_status(201);
    fails_with(&server, "prod-a", "variable_conflict", r#"\"rival\" and \"shared\""#).await;
    server.converge("prod-b").await;
    let listed = server.items("/v1/workspaces/prod-a/variables").await;
    assert_eq!((&listed[0]["origin"], &listed[1]["origin"]), (&json!("conflict"), &json!("set")));
    let page = server.sign_in(ADMIN_TOKEN).await.page("/workspaces/prod-a/variables").await;
    assert!(page.contains("rival, shared") && page.contains("give different values"), "{page}");

    // A request's value settles it, and is as secret as the sets' are.
    let plan = server.plan("prod-a", json!({"variables": {"password": "given-secret"}})).await;
    server.apply(&plan).await;
    assert_eq!(consul.keys().await["prod-a/password"], "given-secret");
    assert_unseen(&server, &["first-secret", "rival-secret", "given-secret"]).await;
}

#[tokio::test]
async fn a_set_is_edited_without_its_secrets_and_outlives_a_key_rotation() {
    let (consul, mut server) = start().await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let set = [("do", "save"), ("name", "shared"), ("workspaces", "web")];
    let question = admin.post("/variable-sets", &set).await.text;
    let answer = &regex::Regex::new(r#"name="anyway" value="(\w+)""#).unwrap().captures(&question).unwrap()[1];
    admin.submit("/variable-sets", &[&set[..], &[("anyway", answer)]].concat()).await;
    let secret = [("do", "set"), ("variable", "password"), ("value", "first-secret"), ("sensitive", "true")];
    admin.submit("/variable-sets?edit=shared", &secret).await;
    let output = server.command().args(["variable-set", "value", "shared", "region", "eu"]).output().unwrap();
    assert!(output.status.success(), "{}", printed(&output));
    let shown = json!({"password": {"sensitive": true}, "region": {"value": "eu", "sensitive": false}});
    assert_eq!(server.get(SET).await.ok()["variables"], shown);
    for (fields, words) in [
        (json!({"variables": {"password": {"sensitive": false}}}), "stays sensitive"),
        (json!({"variables": {"new": {}}}), "needs a value"),
        (json!({"variables": {"a b": {"value": 1}}}), "not a variable's name"),
        (json!({"variables": {"a": {"vault": "kv/a#b"}}}), "has no vault"),
        (json!({"vault": {"address": "https://example.invalid"}}), "give token"),
        (json!({"vault": {"address": "https://u:p@example.invalid", "token": "t"}}), "no user"),
        (json!({"sops_age_key": "AGE-PLUGIN-X-1QQ"}), "age-keygen"),
        (json!({"workspaces": ["[a"]}), "glob"),
    ] {
        let mut body = json!({"workspaces": ["web"]});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let problem = server.put(SET, body).await.problem(422, "invalid_request");
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
    let late = server.request(reqwest::Method::PUT, SET).header("if-match", "\"1\"").json(&json!({"workspaces": []}));
    assert_eq!(late.send().await.unwrap().status(), 412);

    let tree = json!({"format": "tree", "prefix": "web/", "gonsul": {"secrets": true}, "files": {"url.txt": "{{password}}@{{region}}"}});
    server.workspace("web", tree).await;
    server.converge("web").await;
    assert_eq!(consul.keys().await["web/url"], "first-secret@eu");
    server.terminate().await;
    assert!(server.command().arg("rotate-key").output().unwrap().status.success());
    server.restart().await;
    assert_eq!(server.plan("web", json!({})).await["status"], "no_changes");
    assert_eq!(standing(&server, "web").await, "in_sync");
    assert_unseen(&server, &["first-secret"]).await;
}

pub(super) async fn follow(api: &Api, repository: Value) {
    api.put("/v1/repositories/infra", repository).await.ok();
    let source = json!({"repository": "infra", "format": "terraform"});
    api.post("/v1/workspaces", json!({"name": "prod-a", "settings": {"source": source}})).await.ok();
    api.post("/v1/workspaces/prod-a/sync?wait=60", json!({})).await.with_status(200);
}

#[tokio::test]
async fn a_sets_value_chooses_the_files_that_are_taken_from_git() {
    let ((consul, server), repository) = (start().await, Repository::init());
    let main = format!("variable \"region\" {{}}\n{}", owning(r#"{ banner = file("${var.region}.txt") }"#));
    repository.commit("First", &[("main.tf", &main), ("eu.txt", "Hallo"), ("us.txt", "Howdy")]);
    share(&server, "unused").await;
    follow(&server, json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0})).await;
    server.converge("prod-a").await;
    assert_eq!(consul.keys().await["prod-a/banner"], "Hallo");
    server.put(SET, json!({"workspaces": ["*"], "variables": {"region": {"value": "us"}}})).await.ok();
    server.converge("prod-a").await;
    assert_eq!(
        (consul.keys().await, standing(&server, "prod-a").await),
        (json!({"prod-a/banner": "Howdy"}), json!("in_sync"))
    );
}

#[tokio::test]
async fn a_pull_request_is_given_no_secret() {
    let ((_consul, server), gitea) = (start().await, Gitea::start().await);
    let repository = gitea.create_repository("infra").await;
    let main = |subkeys: &str| format!("variable \"password\" {{}}\n{}", owning(subkeys));
    repository.commit("First", &[("main.tf", &main("{ a = var.password }"))]);
    repository.git(&["push", "--quiet", "origin", "main"]);
    share(&server, "first-secret").await;
    let saved = json!({"url": gitea.clone_url("infra"), "forge": "gitea", "webhook_secret": "s", "token": gitea.token, "poll_seconds": 1});
    follow(&server, saved).await;
    server.converge("prod-a").await;

    repository.git(&["checkout", "--quiet", "-b", "pry"]);
    repository.commit("Pry", &[("main.tf", &main("{ a = var.password, b = nonsensitive(var.password), c = 1 }"))]);
    repository.git(&["push", "--quiet", "origin", "pry"]);
    gitea.open_pull_request("infra", "pry").await;
    let plans = "/v1/workspaces/prod-a/plans?speculative=true";
    let plan = server.settled(&eventually("its plan", async || server.items(plans).await.pop()).await).await;
    let changes = server.changes(&plan).await;
    let actions: Vec<&Value> = changes.iter().map(|change| &change["action"]).collect();
    assert_eq!(actions, ["not_compared", "not_compared", "create"]);
    assert_eq!((&plan["summary"]["not_compared"], &plan["summary"]["create"]), (&json!(2), &json!(1)));
    assert_unseen(&server, &["first-secret"]).await;
}

#[tokio::test]
async fn a_value_that_may_be_wrong_does_not_apply_itself() {
    let (consul, server) = start().await;
    let config = |subkeys: &str| {
        let read = "data \"consul_keys\" \"a\" {\n count = length(regexall(\"data\", local.subkeys))\n key {\n name = \"a\"\n path = \"gone\"\n }\n}";
        let main = format!(
            "variable \"password\" {{ default = \"changeme\" }}\nlocals {{ subkeys = {subkeys:?} }}\n{read}\n{}",
            owning(subkeys)
        );
        json!({"format": "terraform", "files": {"main.tf": main}})
    };
    share(&server, "first-secret").await;
    server.workspace("prod-a", config("{ a = var.password }")).await;
    server.converge("prod-a").await;
    let unattended = json!({"required_approvals": 0, "auto_apply": "always"});
    server.patch("/v1/workspaces/prod-a/settings", unattended).await.ok();
    server.delete(SET).await.ok();
    for (subkeys, warning) in [
        ("{ a = var.password }", "variable_not_repeated"),
        ("{ a = data.consul_keys.a[0].var.a }", "missing_key"),
        ("{ a = var.password, \"b.json\" = \"{\" }", "value_no_longer_parses"),
    ] {
        server.put("/v1/workspaces/prod-a/config", config(subkeys)).await.ok();
        let plan = server.plan("prod-a", json!({})).await;
        assert!(plan["status"] == "approved" && plan["diagnostics"][0]["code"] == warning, "{plan}");
        server.put("/v1/workspaces/prod-a/variables/password", json!({"value": "first-secret"})).await.ok();
    }
    assert_eq!(consul.keys().await, json!({"prod-a/a": "first-secret"}));
}
