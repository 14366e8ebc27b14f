//! A real Gitea, which sends its own deliveries. Unless a test polls, only they can start a plan.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{SECRET, follow, merged, plan_of, plans, register, start, sync, tree, unattended};
use crate::support::{Api, Consul, Gitea, Postgres, Proxy, Repository, Server, eventually};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/company");
const FILES: [(&str, &str); 2] = [("web/db.yaml", "host: first\nold: x\n"), ("api/port", "80")];

#[tokio::test]
async fn a_push_becomes_keys_and_a_green_status() {
    let ((consul, server), mut gitea) = (start().await, Gitea::start().await);
    let (repository, first) = connect(&gitea, &server, "json").await;
    follow(&server, "web", json!({})).await;
    follow(&server, "api", unattended()).await;
    assert_eq!(server.apply(&plan_of(&server, "web", &first).await).await["status"], "applied");
    status(&gitea, &first, "api", "success", "Applied").await;

    let second = push(&repository, "Move the database", &[("web/db.yaml", "host: second\n")]);
    let plan = plan_of(&server, "web", &second).await;
    assert_eq!((&plan["origin"], &plan["commit"]["message"]), (&json!("push"), &json!("Move the database")));
    assert_eq!(status(&gitea, &second, "web", "pending", "Waiting for approval").await["target_url"], plan["url"]);
    status(&gitea, &second, "", "pending", "1 workspace changes").await;
    assert_eq!(consul.keys().await["web/db/host"], "first");
    server.apply(&plan).await;
    status(&gitea, &second, "", "success", "1 workspace changes").await;
    assert_eq!(consul.keys().await, json!({"web/db/host": "second", "api/port": "80"}));
    status(&gitea, &second, "web", "success", "Applied").await;
    assert_eq!(plans(&server, "api").await.len(), 1);
    assert_eq!(server.items("/v1/workspaces/web/configs").await[0]["commit"]["id"], second);

    let broken = push(&repository, "Break it", &[("web/db.yaml", "host: [\n")]);
    status(&gitea, &broken, "web", "failure", "invalid").await;
    status(&gitea, &broken, "", "failure", "see web").await;
    let rejected = push(&repository, "Mend it", &[("web/db.yaml", "host: third\n")]);
    server.act(&plan_of(&server, "web", &rejected).await, "reject").await.ok();
    status(&gitea, &rejected, "web", "failure", "rejected").await;

    // With the forge gone, the workspace says so, and can still be applied.
    gitea.process.kill();
    let workspace = sync(&server, "web").await;
    assert!(workspace["source_status"]["error"].as_str().unwrap().contains("cannot be reached"), "{workspace}");
    server.converge("web").await;
    assert_eq!(consul.keys().await, json!({"web/db/host": "third", "api/port": "80"}));
    let shown = workspace.to_string() + &server.get("/v1/repositories/infra").await.text + &server.process.log();
    assert!(!shown.contains(&gitea.token) && !shown.contains(SECRET));
}

#[tokio::test]
async fn a_pull_request_shows_a_hand_over_as_a_move() {
    let ((_consul, server), gitea) = (start().await, Gitea::start().await);
    let (repository, _) = connect(&gitea, &server, "json").await;
    let declaring = |name: &str| {
        format!("resource \"consul_key_prefix\" \"it\" {{\n path_prefix = \"{name}/\"\n subkeys = {{ k = 1 }}\n}}")
    };
    let first = push(&repository, "Start", &[("a/main.tf", &declaring("x")), ("b/main.tf", &declaring("y"))]);
    for name in ["a", "b"] {
        let source = json!({"repository": "infra", "format": "terraform", "root": name});
        follow(&server, name, merged(unattended(), json!({"source": source}))).await;
        plan_of(&server, name, &first).await;
    }
    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let swapped = push(&repository, "Swap", &[("a/main.tf", &declaring("y")), ("b/main.tf", &declaring("x"))]);
    gitea.open_pull_request("infra", "change").await;
    for name in ["a", "b"] {
        let plan = plan_of(&server, name, &swapped).await;
        assert_eq!((&plan["summary"]["move"], &plan["summary"]["delete"]), (&json!(2), &json!(0)), "{plan}");
        status(&gitea, &swapped, name, "success", "Plan").await;
    }
}

#[tokio::test]
async fn a_pull_request_has_one_comment_and_its_merge_reaches_consul() {
    let ((consul, server), gitea) = (start().await, Gitea::start().await);
    let (repository, first) = connect(&gitea, &server, "form").await;
    for name in ["web", "api"] {
        follow(&server, name, unattended()).await;
        plan_of(&server, name, &first).await;
    }
    let from_fork = open_from_fork(&gitea).await;
    // The base moves on, and the request must not seem to undo that.
    plan_of(&server, "api", &push(&repository, "Another change", &[("api/port", "81")])).await;
    repository.git(&["checkout", "--quiet", "-b", "change", &first]);
    let opened = push(&repository, "Change", &[("web/db.yaml", "host: a-private-value\n")]);
    let number = gitea.open_pull_request("infra", "change").await;

    let comment = only_comment(&gitea, number, "update  web/db/host").await;
    let body = comment["body"].as_str().unwrap();
    assert!(body.contains("delete  web/db/old") && !body.contains("a-private-value"), "{body}");
    let plan = plan_of(&server, "web", &opened).await;
    assert_eq!((&plan["speculative"], &plan["pull_request"]), (&json!(true), &json!(number)));
    assert_eq!(status(&gitea, &opened, "web", "success", "Plan").await["target_url"], plan["url"]);
    assert_eq!(consul.keys().await["web/db/host"], "first");

    let broken = push(&repository, "Break it", &[("web/db.yaml", "host: [\n")]);
    assert_eq!(only_comment(&gitea, number, "db.yaml:").await["id"], comment["id"]);
    status(&gitea, &broken, "web", "failure", "invalid").await;
    push(&repository, "Mend it", &[("web/db.yaml", "host: merged\nnew: y\n")]);
    assert_eq!(only_comment(&gitea, number, "create  web/db/new").await["id"], comment["id"]);
    assert!(plans(&server, "web").await.iter().all(|plan| plan["pull_request"] != from_fork));
    assert!(plans(&server, "api").await.iter().all(|plan| plan["speculative"] == false));

    repository.git(&["checkout", "--quiet", "main"]);
    repository.git(&["merge", "--quiet", "--no-edit", "change"]);
    repository.git(&["push", "--quiet", "origin", "main"]);
    status(&gitea, &repository.git(&["rev-parse", "HEAD"]), "web", "success", "Applied").await;
    assert_eq!(consul.keys().await, json!({"web/db/host": "merged", "web/db/new": "y", "api/port": "81"}));
}

#[tokio::test]
async fn a_pull_request_shows_what_a_policy_makes_of_it() {
    let ((_consul, server), gitea) = (start().await, Gitea::start().await);
    let (repository, first) = connect(&gitea, &server, "json").await;
    follow(&server, "web", unattended()).await;
    plan_of(&server, "web", &first).await;
    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let opened = push(&repository, "Change", &[("web/db.yaml", "old: x\nhost: a-private-value\n")]);
    let number = gitea.open_pull_request("infra", "change").await;
    status(&gitea, &opened, "web", "success", "Plan").await;

    let policy = json!({"workspaces": ["web"], "values": [{"paths": "**/host", "schema": {"format": "ipv4"}}]});
    server.put("/v1/policies/hosts", policy).await.ok();
    status(&gitea, &opened, "web", "failure", "breaks a policy").await;
    let body = only_comment(&gitea, number, "policy hosts: failed").await["body"].to_string();
    assert!(["update  web/db/host", "db.yaml:2", "ipv4"].iter().all(|part| body.contains(part)), "{body}");
    assert!(!body.contains("a-private-value"), "{body}");
}

#[tokio::test]
async fn a_pull_request_shows_the_readers_that_it_breaks() {
    let ((consul, server), gitea) = (start().await, Gitea::start().await);
    consul.put("hosts/first", "1").await;
    let (repository, first) = connect(&gitea, &server, "json").await;
    follow(&server, "web", unattended()).await;
    plan_of(&server, "web", &first).await;
    let template = r#"{{ with keyOrDefault "web/db/host" "" }}{{ key (print "hosts/" .) }}{{ end }}"#;
    server.put("/v1/readers/files", json!({"kind": "templates", "files": {"app": template}})).await.ok();
    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let opened = push(&repository, "Change", &[("web/db.yaml", "old: x\nhost: a-private-value\n")]);
    let number = gitea.open_pull_request("infra", "change").await;
    status(&gitea, &opened, "web", "failure", "breaks a reader").await;
    let body = only_comment(&gitea, number, "blocks   files/app").await["body"].to_string();
    assert!(body.contains("its next start hangs") && !body.contains("a-private-value"), "{body}");
}

#[tokio::test]
async fn polling_finds_a_pull_request_whose_comment_is_written_once_for_a_push() {
    const WORKSPACES: usize = 8;
    let (consul, postgres, gitea) = tokio::join!(Consul::start(), Postgres::start(), Gitea::start());
    // Two replicas share the plans, and still agree on when the comment is due.
    let database = postgres.create_database().await;
    let replica = || {
        Server::configure(&consul.address()).on_postgres(&database).env("KVPLAN_PUBLIC_URL", "http://127.0.0.1").run()
    };
    let (server, _other) = tokio::join!(replica(), replica());
    let (repository, forge) = (gitea.create_repository("infra").await, Proxy::start(&gitea.address()).await);
    let first = push(&repository, "Start", &[("shared/a", "1")]);
    let fields = json!({"token": gitea.token, "poll_seconds": 1, "api_url": format!("http://{}", forge.address())});
    register(&server, &gitea.clone_url("infra"), fields).await;
    for name in (0..WORKSPACES).map(|n| format!("w{n}")) {
        follow(&server, &name, merged(unattended(), json!({"source": merged(tree(&name), json!({"root": "shared"}))})))
            .await;
        plan_of(&server, &name, &first).await;
    }
    status(&gitea, &push(&repository, "Explain", &[("README.md", "1")]), "", "success", "No workspace changes").await;

    repository.git(&["checkout", "--quiet", "-b", "change"]);
    let harmless = push(&repository, "Explain more", &[("README.md", "2")]);
    let number = gitea.open_pull_request("infra", "change").await;
    status(&gitea, &harmless, "", "success", "No workspace changes").await;
    let writes = || -> Vec<Value> {
        let all = forge.requests().into_iter();
        all.filter(|seen| seen.method != Method::GET && seen.target.contains("comments"))
            .map(|seen| seen.json())
            .collect()
    };
    for (pushes, file) in [(1, "b"), (2, "c")] {
        let commit = push(&repository, "Change all", &[(&format!("shared/{file}"), "1")]);
        status(&gitea, &commit, "", "success", "8 workspaces change").await;
        let comment = only_comment(&gitea, number, &format!("create  w7/{file}")).await;
        assert_eq!(comment["body"].as_str().unwrap().matches(&commit[..10]).count(), WORKSPACES);
        assert_eq!(writes().len(), pushes, "{:#?}", writes());
    }
    assert_eq!(plans(&server, "w0").await.len(), 3);
}

#[tokio::test]
async fn the_company_example_gives_the_keys_that_opentofu_wrote() {
    let ((consul, server), gitea) = (start().await, Gitea::start().await);
    let publish = async |name: &str, modules_for: Value| {
        let (repository, folder) = (gitea.create_repository(name).await, format!("{EXAMPLE}/{name}"));
        for file in WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = text.replace("https://git.example.com/acme/modules.git", &gitea.clone_url("modules"));
            repository.commit("Add", &[(file.path().strip_prefix(&folder).unwrap().to_str().unwrap(), &text)]);
        }
        let saved = json!({"url": gitea.clone_url(name), "forge": "gitea", "token": gitea.token, "webhook_secret": SECRET,
            "poll_seconds": 1, "modules_for": modules_for});
        server.put(&format!("/v1/repositories/{name}"), saved).await.ok();
        repository
    };
    let modules = publish("modules", json!(["checkout-*"])).await;
    modules.git(&["tag", "v1.0.0"]);
    push(&modules, "After the release", &[("service/unreleased.tf", "broken {")]);
    modules.git(&["push", "--quiet", "origin", "v1.0.0"]);
    let (infra, api) = (&publish("infra", json!([])).await, &server);
    let first = &push(infra, "Start", &[]);
    for env in ["staging", "prod"] {
        let checkout = json!({"repository": "infra", "format": "terraform", "root": "checkout", "var_files": [format!("{env}.tfvars")]});
        let search = json!({"repository": "infra", "format": "tree", "root": "search", "prefix": format!("{env}/search/"),
            "expand": true, "layers": ["defaults.yaml", format!("{env}.yaml")]});
        for (name, source) in [(format!("checkout-{env}"), checkout), (format!("search-{env}"), search)] {
            follow(api, &name, merged(unattended(), json!({"source": source}))).await;
            assert_eq!(plan_of(api, &name, first).await["status"], "applied");
        }
    }
    let recorded = serde_json::from_str(include_str!("../../cases/recorded/company.json")).unwrap();
    let layered = json!({
        "staging/search/index/shards": "1", "staging/search/index/refresh": "30s",
        "staging/search/languages": r#"["en"]"#, "staging/search/log_level": "debug",
        "prod/search/index/shards": "12", "prod/search/index/refresh": "30s",
        "prod/search/languages": r#"["en","de","fr"]"#, "prod/search/log_level": "info",
    });
    assert_eq!(consul.keys().await, merged(recorded, layered));
    let changes = api.changes(&plan_of(api, "search-prod", first).await).await;
    assert!(changes.iter().map(|change| &change["layer"]).eq([
        "defaults.yaml",
        "prod.yaml",
        "prod.yaml",
        "defaults.yaml"
    ]));

    let scaled = push(infra, "Scale", &[("checkout/prod.tfvars", "environment = \"prod\"\nreplicas = 9\n")]);
    assert_eq!(plan_of(api, "checkout-prod", &scaled).await["status"], "applied");
    assert_eq!(consul.keys().await["prod/checkout/replicas"], "9");
    sync(api, "checkout-staging").await;
    assert_eq!(plans(api, "checkout-staging").await.len(), 1);
}

async fn connect(gitea: &Gitea, api: &Api, content_type: &str) -> (Repository, String) {
    let repository = gitea.create_repository("infra").await;
    let commit = push(&repository, "Start", &FILES);
    register(api, &gitea.clone_url("infra"), json!({"token": gitea.token})).await;
    let hook = api.get("/v1/repositories/infra").await.ok();
    gitea.add_webhook("infra", hook["hook_url"].as_str().unwrap(), SECRET, content_type).await;
    (repository, commit)
}

async fn open_from_fork(gitea: &Gitea) -> Value {
    gitea.call(Method::POST, "orgs", json!({"username": "strangers"})).await;
    gitea.call_repository(Method::POST, "infra", "forks", json!({"organization": "strangers"})).await;
    let file = json!({"content": "MQ==", "new_branch": "theirs"});
    gitea.call(Method::POST, "repos/strangers/infra/contents/web/theirs", file).await;
    let request = json!({"title": "From a fork", "head": "strangers:theirs", "base": "main"});
    gitea.call_repository(Method::POST, "infra", "pulls", request).await["number"].clone()
}

fn push(repository: &Repository, message: &str, files: &[(&str, &str)]) -> String {
    let commit = repository.commit(message, files);
    repository.git(&["push", "--quiet", "origin", "HEAD"]);
    commit
}

/// Waits until this is the workspace's newest status on the commit. For no workspace, it is the overall one.
async fn status(gitea: &Gitea, commit: &str, workspace: &str, state: &str, words: &str) -> Value {
    eventually(&format!("the status {state}, {words}"), async || {
        let combined =
            gitea.call_repository(Method::GET, "infra", &format!("commits/{commit}/status"), Value::Null).await;
        let own = combined["statuses"]
            .as_array()?
            .iter()
            .find(|status| status["context"] == format!("kvplan/{workspace}").trim_end_matches('/'))?;
        (own["status"] == state && own["description"].as_str()?.contains(words)).then(|| own.clone())
    })
    .await
}

async fn only_comment(gitea: &Gitea, number: u64, words: &str) -> Value {
    eventually(&format!("a comment with {words:?}"), async || {
        let comments =
            gitea.call_repository(Method::GET, "infra", &format!("issues/{number}/comments"), Value::Null).await;
        assert!(comments[1].is_null(), "{comments}");
        comments[0]["body"].as_str()?.contains(words).then(|| comments[0].clone())
    })
    .await
}
