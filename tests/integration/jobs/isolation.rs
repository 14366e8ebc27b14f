//! Healthy work ends while the sick work is still held, so no test here rests on a clock.

use std::time::Duration;

use serde_json::{Value, json};

use super::{create, metric, on_both, workspace};
use crate::support::{
    ADMIN_TOKEN, Action, Api, Consul, Fault, Postgres, Proxy, Receiver, Repository, Seen, Server, eventually,
};

const FOR_EVER: Fault = Fault::Before(Action::Delay(Duration::from_secs(3600)));

#[tokio::test]
async fn a_dead_datacenter_blinds_only_its_own_workspaces() {
    let (near, mut far) = Consul::start_two_datacenters().await;
    let server = Server::configure(&near.address()).env("KVPLAN_DRIFT_SECONDS", "1").run().await;
    for (name, datacenter) in [("near", "dc1"), ("far", "dc2")] {
        create(&server, name, json!({}), datacenter).await;
        server.converge(name).await;
    }
    far.process.kill();
    until_status(&server, "far", "failing").await;
    near.put("near/a", "by hand").await;
    until_status(&server, "near", "drifted").await;
    assert_eq!(metric(&server, "kvplan_unreadable_workspaces").await, 1.0);
}

#[tokio::test]
async fn a_hung_datacenter_uses_only_its_share_and_its_work_says_what_it_waits_for() {
    let ((near, far), postgres) = tokio::join!(Consul::start_two_datacenters(), Postgres::start());
    let proxy = Proxy::start(&near.address()).await;
    for server in on_both(&proxy.address(), &postgres).await {
        proxy.clear_rules();
        tokio::join!(near.wipe(), far.wipe());
        let server = server.run().await;
        create(&server, "well", json!({"on_drift": "off"}), "dc1").await;
        let mut applies = Vec::new();
        for name in (0..34).map(|number| format!("sick{number}")) {
            create(&server, &name, json!({"on_drift": "off"}), "dc2").await;
            applies.push(server.plan(&name, json!({})).await);
        }
        proxy.rule(|seen| seen.target.contains("dc=dc2").then_some(FOR_EVER));
        for plan in &applies {
            server.act(plan, "apply").await.ok();
        }
        let mut plans = Vec::new();
        for _ in 0..10 {
            plans.push(server.post("/v1/workspaces/sick0/plans", json!({})).await.ok());
        }

        server.converge("well").await;

        for (plan, words) in [
            (&plans[0], "cluster default, datacenter dc2 is slow to answer"),
            (&plans[9], "waiting for its turn at cluster default, datacenter dc2"),
            (&applies[0], "waiting for Consul"),
            (&applies[33], "waiting for"),
        ] {
            let says = async || server.get(&Api::plan_path(plan, "")).await.text.contains(words).then_some(());
            eventually(words, says).await;
        }
        assert!(metric(&server, r#"kvplan_waiting_jobs{destination="cluster default, datacenter dc2"}"#).await >= 2.0);
    }
}

#[tokio::test]
async fn a_silent_receiver_and_a_silent_git_remote_hold_up_no_other() {
    let (consul, healthy, silent) = (Consul::start().await, Receiver::start().await, Proxy::start("").await);
    silent.rule(|_| Some(FOR_EVER));
    let (server, url) = (Server::start(&consul.address()).await, format!("http://{}", silent.address()));
    let receivers =
        |url: &str, count| json!({"notifications": vec![json!({"url": url, "events": ["plan.queued"]}); count]});
    create(&server, "sick", receivers(&url, 20), "dc1").await;
    create(&server, "well", receivers(&healthy.url(), 1), "dc1").await;
    for _ in 0..10 {
        server.plan("sick", json!({})).await;
    }
    let repository = Repository::init();
    repository.commit("Start", &[("a", "1")]);
    let remotes = (0..10).map(|number| (format!("sick-git{number}"), format!("{url}/{number}.git")));
    for (name, url) in remotes.chain([("well-git".to_owned(), repository.url())]) {
        server
            .put(&format!("/v1/repositories/{name}"), json!({"url": url, "forge": "gitea", "webhook_secret": "s"}))
            .await
            .ok();
        let source = json!({"repository": name, "format": "tree", "prefix": format!("{name}/")});
        server.post("/v1/workspaces", json!({"name": name, "settings": {"source": source}})).await.ok();
    }

    server.plan("well", json!({})).await;
    healthy.nth(1, "plan.queued").await;
    until_status(&server, "well-git", "waiting_for_approval").await;

    let tried = silent.requests().iter().filter(|seen| seen.header("webhook-id").is_some()).count();
    assert!(tried < 100, "{tried} of the 200 were tried before the healthy one");
    assert_eq!(workspace(&server, "sick-git0").await["source_status"]["error"], Value::Null, "its fetch still hangs");
}

#[tokio::test]
async fn the_drift_page_opens_while_consul_hangs_and_then_says_so() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    create(&server, "web", json!({"on_drift": "off"}), "dc1").await;
    server.converge("web").await;
    proxy.rule(|_: &Seen| Some(FOR_EVER));
    let admin = server.sign_in(ADMIN_TOKEN).await;

    assert!(admin.page("/workspaces/web/drift").await.contains("Reading Consul"));
    let (page, route) =
        tokio::join!(admin.page("/workspaces/web/drift?wait=true"), server.get("/v1/workspaces/web/drift"));
    assert!(page.contains("did not answer in time"), "{page}");
    route.problem(502, "consul_unavailable");
}

async fn until_status(api: &Api, name: &str, status: &str) {
    eventually(status, async || (workspace(api, name).await["sync_status"] == status).then_some(())).await;
}
