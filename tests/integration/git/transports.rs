//! Fetching from a real Gitea over HTTPS and SSH.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{follow, plan_of, register, start, sync, unattended};
use crate::support::{Gitea, Repository, Server, eventually};

#[tokio::test]
async fn https_needs_a_trusted_certificate() {
    let ((consul, mut server), (gitea, commit)) = (start().await, filled_gitea().await);
    register(&server, &gitea.clone_url("infra"), json!({"token": gitea.token})).await;
    follow(&server, "web", unattended()).await;
    assert_refused(&server, "certificate").await;

    let authority = gitea.process.folder().join("cert.pem");
    server.environment.insert("GIT_SSL_CAINFO".to_owned(), authority.display().to_string());
    server.restart().await;
    sync(&server, "web").await;

    assert_eq!(plan_of(&server, "web", &commit).await["status"], "applied");
    assert_eq!(consul.keys().await, json!({"web/a": "1"}));
}

#[tokio::test]
async fn ssh_needs_an_authorized_key() {
    let ((consul, mut server), (gitea, commit)) = (start().await, filled_gitea().await);
    let (key, hosts) = (server.process.folder().join("key"), server.process.folder().join("known_hosts"));
    let ssh = format!(
        "ssh -F /dev/null -i {key:?} -o IdentitiesOnly=yes -o BatchMode=yes \
         -o UserKnownHostsFile={hosts:?} -o StrictHostKeyChecking=accept-new"
    );
    server.environment.insert("GIT_SSH_COMMAND".to_owned(), ssh);
    server.restart().await;
    register(&server, &gitea.ssh_url("infra"), json!({})).await;
    follow(&server, "web", unattended()).await;
    assert_refused(&server, "SSH key may not read it").await;

    gitea.authorize_new_key(&key).await;
    sync(&server, "web").await;

    assert_eq!(plan_of(&server, "web", &commit).await["status"], "applied");
    assert_eq!(consul.keys().await, json!({"web/a": "1"}));
}

#[tokio::test]
async fn a_git_that_would_drop_the_token_is_named_at_the_start_and_fetches_nothing() {
    let ((_consul, mut server), repository) = (start().await, Repository::init());
    repository.commit("Start", &[("web/a", "1")]);
    register(&server, &repository.url(), json!({})).await;
    server.process.write("git", "#!/bin/sh\necho git version 2.30.9\n");
    set_permissions(server.process.folder().join("git"), Permissions::from_mode(0o755)).unwrap();
    server.environment.insert("PATH".to_owned(), server.process.folder().display().to_string());
    server.restart().await;
    eventually("a warning", async || server.process.log().contains("needs git 2.31").then_some(())).await;
    follow(&server, "web", unattended()).await;
    assert_refused(&server, "needs git 2.31").await;
}

/// Its repository `infra` declares `web/a`, in the commit that is returned.
async fn filled_gitea() -> (Gitea, String) {
    let gitea = Gitea::start_encrypted().await;
    let repository = gitea.create_repository("infra").await;
    let commit = repository.commit("Start", &[("web/a", "1")]);
    repository.git(&["push", "--quiet", "origin", "HEAD"]);
    (gitea, commit)
}

async fn assert_refused(server: &Server, words: &str) {
    let error = &sync(server, "web").await["source_status"]["error"];
    assert!(error.as_str().is_some_and(|error| error.contains(words)), "{error}");
}
