//! A real Gitea, which sends its own deliveries. Nothing is polled, so only they can start a plan.

use reqwest::Method;
use serde_json::{Value, json};

use super::{SECRET, follow, plan_of, plans, register, start, sync, unattended};
use crate::support::{Api, Gitea, Repository, eventually};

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
    assert_eq!(consul.keys().await["web/db/host"], "first");
    server.apply(&plan).await;
    assert_eq!(consul.keys().await, json!({"web/db/host": "second", "api/port": "80"}));
    status(&gitea, &second, "web", "success", "Applied").await;
    assert_eq!(plans(&server, "api").await.len(), 1);
    assert_eq!(server.items("/v1/workspaces/web/configs").await[0]["commit"]["id"], second);

    let broken = push(&repository, "Break it", &[("web/db.yaml", "host: [\n")]);
    status(&gitea, &broken, "web", "failure", "invalid").await;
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

/// Waits until this is the workspace's newest status on the commit.
async fn status(gitea: &Gitea, commit: &str, workspace: &str, state: &str, words: &str) -> Value {
    eventually(&format!("the status {state}, {words}"), async || {
        let combined =
            gitea.call_repository(Method::GET, "infra", &format!("commits/{commit}/status"), Value::Null).await;
        let own = combined["statuses"]
            .as_array()?
            .iter()
            .find(|status| status["context"] == format!("kvplan/{workspace}"))?;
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
