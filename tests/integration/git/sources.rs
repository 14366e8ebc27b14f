//! What a workspace makes of its branch, and of all that can be wrong with it.

use serde_json::{Value, json};

use super::{SECRET, follow, merged, plan_of, plans, register, start, sync, tree, unattended};
use crate::support::{Action, Consul, Fault, Gate, Port, Proxy, Receiver, Repository, Seen, Server, eventually};

#[tokio::test]
async fn polling_finds_a_push_and_a_force_push() {
    let ((consul, mut server), repository) = (start().await, Repository::init());
    let first = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({"poll_seconds": 1})).await;
    follow(&server, "web", unattended()).await;
    plan_of(&server, "web", &first).await;
    plan_of(&server, "web", &repository.commit("More", &[("web/b", "2")])).await;
    assert_eq!(consul.keys().await, json!({"web/a": "1", "web/b": "2"}));

    server.restart().await;
    repository.git(&["reset", "--quiet", "--hard", &first]);
    plan_of(&server, "web", &repository.commit("Rewritten", &[("web/c", "3")])).await;
    assert_eq!(consul.keys().await, json!({"web/a": "1", "web/c": "3"}));
    assert_eq!(plans(&server, "web").await.len(), 3);
}

#[tokio::test]
async fn only_workspaces_whose_files_changed_plan() {
    let ((consul, server), repository) = (start().await, Repository::init());
    let module = |value: u32| {
        format!("resource \"consul_key_prefix\" \"p\" {{\n path_prefix = \"tf/\"\n subkeys = {{ a = {value} }}\n}}")
    };
    let first = repository.commit(
        "Start",
        &[
            ("envs/prod/main.tf", "module \"m\" { source = \"../../modules/m\" }"),
            ("modules/m/main.tf", &module(1)),
            ("kv/keys.json", r#"{"prefixes": {"kv/": {"a": 1}}}"#),
            ("export.json", r#"[{"key": "export/a", "flags": 0, "value": "MQ=="}]"#),
        ],
    );
    register(&server, &repository.url(), json!({})).await;
    let sources = [("terraform", "envs/prod"), ("kv", "kv"), ("consul_export", "export.json")];
    for (format, root) in sources {
        let source = json!({"source": {"repository": "infra", "format": format, "root": root}});
        follow(&server, format, merged(unattended(), source)).await;
        assert_eq!(plan_of(&server, format, &first).await["status"], "applied");
    }
    let unused = repository.commit("Unused", &[("README.md", "x"), ("modules/other/main.tf", "broken {")]);
    assert_eq!(sync(&server, "kv").await["source_status"]["commit"]["id"], unused);
    let second = repository.commit("A module outside the root", &[("modules/m/main.tf", &module(2))]);
    server.post("/v1/repositories/infra/sync?wait=120", json!({})).await.with_status(200);
    plan_of(&server, "terraform", &second).await;
    assert_eq!(consul.keys().await, json!({"tf/a": "2", "kv/a": "1", "export/a": "1"}));
    for ((format, _), count) in sources.into_iter().zip([2, 1, 1]) {
        assert_eq!(plans(&server, format).await.len(), count, "{format}");
    }

    let config = json!({"format": "kv", "prefixes": {"kv/": {"a": 5}}});
    server.put("/v1/workspaces/kv/config", config.clone()).await.problem(409, "managed_by_git");
    for request in [json!({"config_version": 1}), json!({"variables": {"a": 1}})] {
        server.post("/v1/workspaces/kv/plans", request).await.problem(409, "managed_by_git");
    }
    assert_eq!(server.plan("kv", json!({"config": config})).await["status"], "planned");
    server.delete("/v1/repositories/infra").await.problem(409, "repository_in_use");
    server.patch("/v1/workspaces/kv/settings", json!({"source": null})).await.ok();
    server.put("/v1/workspaces/kv/config", config).await.ok();
}

#[tokio::test]
async fn whatever_is_wrong_is_an_error_on_the_workspace_and_deletes_nothing() {
    let ((consul, server), repository, receiver) = (start().await, Repository::init(), Receiver::start().await);
    let good = repository.commit("Start", &[("web/db.yaml", "host: a\n"), ("outside", "x")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", merged(unattended(), json!({"notifications": [{"url": receiver.url()}]}))).await;
    plan_of(&server, "web", &good).await;
    let mut announced = 0;
    let mut fails_with = async |words: &str| {
        // Asking twice announces once.
        sync(&server, "web").await;
        let workspace = sync(&server, "web").await;
        assert!(workspace["source_status"]["error"].as_str().is_some_and(|error| error.contains(words)), "{workspace}");
        assert_eq!(workspace["sync_status"], "failing");
        announced += 1;
        receiver.nth(announced, "source.failed").await;

        repository.git(&["checkout", "--quiet", "--force", "-B", "main", &good]);
        register(&server, &repository.url(), json!({})).await;
        server.patch("/v1/workspaces/web/settings", json!({"source": tree("web")})).await.ok();
        assert_eq!(sync(&server, "web").await["source_status"]["error"], Value::Null);
        assert_eq!(consul.keys().await, json!({"web/db/host": "a"}));
    };

    repository.commit("Broken", &[("web/db.yaml", "host: a\nport: [\n")]);
    fails_with("db.yaml:").await;
    repository.git(&["rm", "--quiet", "-r", "web"]);
    repository.commit("Moved away", &[]);
    fails_with("web").await;
    std::os::unix::fs::symlink("../../outside", repository.folder().join("web/link")).unwrap();
    repository.commit("A link out of the repository", &[]);
    fails_with("link").await;
    repository.git(&["branch", "--move", "main", "renamed"]);
    fails_with("no branch \"main\"").await;
    server
        .patch("/v1/workspaces/web/settings", json!({"source": merged(tree("web"), json!({"root": "wbe"}))}))
        .await
        .ok();
    fails_with("wbe").await;
    register(&server, &format!("{}/absent", repository.url()), json!({})).await;
    fails_with("not there").await;
    let unused = Port::claim();
    register(&server, &format!("http://{}/a/b.git", unused.address()), json!({})).await;
    fails_with("cannot be reached").await;

    assert_eq!(receiver.events("source.failed").len(), 7);
    assert_eq!(server.items("/v1/workspaces/web/configs").await.len(), 1);
    let is_in_sync = async || (server.get("/v1/workspaces/web").await.ok()["sync_status"] == "in_sync").then_some(());
    eventually("the workspace to recover", is_in_sync).await;
}

#[tokio::test]
async fn no_branch_root_or_url_becomes_an_option() {
    let ((consul, server), repository) = (start().await, Repository::init());
    let commit = repository.commit("--help", &[("--all/--force", "1")]);
    for url in ["--upload-pack=false", "ext::false", "ssh://-oProxyCommand=false/a", "https://me:pw@127.0.0.1/a", "a/b"]
    {
        let body = json!({"url": url, "forge": "gitea", "webhook_secret": SECRET});
        assert!(
            !server
                .put("/v1/repositories/infra", body)
                .await
                .problem(422, "invalid_request")
                .to_string()
                .contains("pw@")
        );
    }
    register(&server, &repository.url(), json!({})).await;
    server.post("/v1/workspaces", json!({"name": "web", "settings": unattended()})).await.ok();
    let set = async |fields| {
        server.patch("/v1/workspaces/web/settings", json!({"source": merged(tree("web"), fields)})).await
    };
    for branch in ["--upload-pack=false", "main:other", "*", "a b", "../main", ""] {
        set(json!({"branch": branch})).await.problem(422, "invalid_request");
    }
    set(json!({"repository": "absent"})).await.problem(422, "invalid_request");
    set(json!({"root": "../elsewhere"})).await.problem(422, "invalid_config");
    set(json!({"root": "--all"})).await.ok();
    plan_of(&server, "web", &commit).await;
    assert_eq!(consul.keys().await, json!({"web/--force": "1"}));
}

#[tokio::test]
async fn a_push_during_an_apply_gets_its_turn() {
    let (consul, repository, gate) = (Consul::start().await, Repository::init(), Gate::default());
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    proxy.nth(1, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", unattended()).await;
    gate.reached().await;
    for value in ["2", "3"] {
        repository.commit("Meanwhile", &[("web/a", value)]);
        assert_eq!(sync(&server, "web").await["sync_status"], "applying");
    }
    gate.release().await;
    eventually("the last push to be applied", async || (consul.keys().await["web/a"] == "3").then_some(())).await;
}

#[tokio::test]
async fn a_push_whose_plans_keep_missing_consul_is_planned_five_times() {
    let (consul, repository) = (Consul::start().await, Repository::init());
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    let is_about_web =
        |seen: &Seen| seen.target.contains("web") || String::from_utf8_lossy(&seen.body).contains("web/");
    proxy.rule(move |seen| is_about_web(seen).then(|| Fault::Before(Action::Answer(500, "rpc error".to_owned()))));
    let commit = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", unattended()).await;

    for _ in 0..7 {
        assert_eq!(plan_of(&server, "web", &commit).await["status"], "errored");
        sync(&server, "web").await;
    }

    assert_eq!(plans(&server, "web").await.len(), 5);
}

#[tokio::test]
async fn a_push_is_planned_again_once_consul_is_back() {
    let (consul, repository) = (Consul::start().await, Repository::init());
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    proxy.rule(|_| Some(Fault::Before(Action::Answer(500, "No cluster leader".to_owned()))));
    let commit = repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({})).await;
    follow(&server, "web", unattended()).await;
    assert_eq!(plan_of(&server, "web", &commit).await["diagnostics"][0]["code"], "consul_unavailable");
    sync(&server, "web").await;
    assert_eq!(plans(&server, "web").await.len(), 1);

    proxy.clear_rules();
    sync(&server, "web").await;
    assert_eq!(plan_of(&server, "web", &commit).await["status"], "applied");
    assert_eq!(consul.keys().await, json!({"web/a": "1"}));
    sync(&server, "web").await;
    assert_eq!(plans(&server, "web").await.len(), 2);
}
