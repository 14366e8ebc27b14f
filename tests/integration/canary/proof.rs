//! With `readers`, a verification waits until each affected reader has the change.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, revert_of, text_of, until, verdict};
use crate::support::{
    APP, Action, Api, Consul, Fault, Proxy, Receiver, Server, Traefik, assert_holds, codes, eventually,
};

#[tokio::test]
async fn tasks_are_seen_to_restart_or_be_signalled_and_scaling_is_no_harm() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    let mut signalled = nomad.job_reading("proxy", 1, "app/value", "signal");
    let template = &mut signalled["TaskGroups"][0]["Tasks"][0]["Templates"][0];
    template["ChangeSignal"] = json!("SIGCONT");
    template["Envvars"] = json!(false);
    let mut web = nomad.job_reading("web", 3, "app/value", "restart");
    // This one runs at Nomad's default splay, and has a check that Nomad runs itself.
    web["TaskGroups"][0]["Tasks"][0]["Templates"][0]["Splay"] = Value::Null;
    web["TaskGroups"][0]["Services"] = json!([{
        "Name": "web", "Provider": "nomad", "Address": "127.0.0.1", "PortLabel": "http",
        "Checks": [{"Type": "tcp", "PortLabel": nomad.address().rsplit(':').next(), "Interval": 1_000_000_000, "Timeout": 5_000_000_000u64}],
    }]);
    web["TaskGroups"][0]["Networks"] = json!([{"DynamicPorts": [{"Label": "http"}]}]);
    tokio::join!(
        nomad.deploy(signalled),
        nomad.deploy(web),
        nomad.deploy(nomad.job_reading("lazy", 1, "app/value", "noop"))
    );
    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 5, "on_failure": "revert"})).await;

    let plan = site.plan("new", "old").await;
    assert_eq!(codes(&plan), ["restarts_by_itself"]);
    assert_holds(
        text_of(server, &plan).await,
        &[r#"change_mode = "noop""#, "prod/default/lazy/app/main is not proven"],
    );
    server.apply(&plan).await;
    let loaded = until(server, &plan, "all to have it", |plan| plan["proof"]["summary"] == "4 of 4 have it.").await;
    assert!(loaded["verification"]["seconds_watched"].as_u64() < Some(3), "{loaded}");
    nomad.call(Method::POST, "/v1/job/web/scale", json!({"Count": 2, "Target": {"Group": "app"}})).await;
    assert_eq!(verdict(server, &plan, "passed").await["proof"]["not_proven"][0]["name"], "prod/default/lazy/app/main");
    assert_eq!((site.values().await, site.stopped().len()), (vec!["new".to_owned(); 2], 0));

    let bad = verdict(server, &site.apply("crash").await, "failed").await;
    verdict(server, &revert_of(&bad), "passed").await;
    assert_eq!(site.values().await, ["new"; 2]);

    let plan = site.apply("newer").await;
    site.proxy.rule(|_| Some(Fault::Before(Action::Drop)));
    assert_holds(&verdict(server, &plan, "inconclusive").await["verification"]["reason"], &["could not be asked"]);
    for job in ["web", "proxy", "lazy"] {
        nomad.stop(job).await;
    }
}

#[tokio::test]
async fn a_task_that_keeps_crashing_or_stays_pending_fails_the_watch() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    let mut job = nomad.job_reading("web", 2, "app/value", "noop");
    job["TaskGroups"][0]["RestartPolicy"] = json!({"Attempts": 1000, "Mode": "delay", "Delay": 100_000_000});
    let needs = json!({"EmbeddedTmpl": r#"{{ key "app/other" }}"#, "DestPath": "local/other", "ChangeMode": "noop"});
    job["TaskGroups"][0]["Tasks"][0]["Templates"].as_array_mut().unwrap().push(needs);
    nomad.deploy(job).await;
    let verify = json!({"canary": {"jobs": ["web"]}, "seconds": 20, "on_failure": "revert"});
    site.verify(verify).await;
    let crashing = verdict(server, &site.apply("crash").await, "failed").await;
    assert_holds(&crashing["verification"]["reason"], &["restarts again and again"]);
    until(server, &revert_of(&crashing), "the revert's steps", |plan| plan["proof"]["have_it"] == 2).await;
    assert_eq!((site.values().await, site.stopped().len()), (vec!["old".to_owned(); 2], 2));

    site.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 1, "deadline_seconds": 2})).await;
    let without_other = json!({"format": "kv", "prefixes": {"app/": {"value": "old"}}});
    server.put(&format!("{APP}/config"), without_other).await.ok();
    let blocking = server.apply(&server.plan("app", json!({"break_readers": true})).await).await;
    assert_holds(&verdict(server, &blocking, "failed").await["verification"]["reason"], &["stays pending"]);
    assert_eq!(site.stopped().len(), 3);
    nomad.stop("web").await;
}

#[tokio::test]
async fn traefik_must_show_what_the_keys_say_and_a_change_that_it_ignores_fails() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    let with_own_settings = ["--entrypoints.web.http.middlewares=always@consul".to_owned()];
    let address = consul.address();
    let (plain, other) = tokio::join!(Traefik::start(&address), Traefik::start_with(&address, &with_own_settings));
    server.put("/v1/readers/edge", json!({"kind": "traefik", "api": [plain.api_url(), other.api_url()]})).await.ok();
    let verify = json!({"readers": true, "seconds": 1, "deadline_seconds": 8, "on_failure": "revert"});
    let settings = json!({"verify": verify, "ignore": ["traefik/tcp/**"], "on_drift": "off"});
    server.post("/v1/workspaces", json!({"name": "edge", "settings": settings})).await.ok();
    let apply = async |router: &Value, service: &Value| {
        let middlewares =
            json!({"always": {"headers": {"frameDeny": true}}, "auth": {"basicAuth": {"users": ["a:b"]}}});
        let file = json!({"http": {"routers": {"Web": router}, "services": {"web": {"loadBalancer": service}}, "middlewares": middlewares}});
        let config = json!({
            "format": "tree", "prefix": "traefik/", "expand": true, "expand_arrays": true,
            "layers": ["dynamic.json"], "files": {"dynamic.json": file.to_string()},
        });
        server.put("/v1/workspaces/edge/config", config).await.ok();
        server.converge("edge").await
    };
    let servers =
        |count: u16| Vec::from_iter((1..=count).map(|port| json!({"url": format!("http://127.0.0.1:{port}")})));
    let router = json!({"rule": "Path(`/`)", "service": "web"});
    let service = json!({"servers": servers(2)});
    let rich_router = json!({"rule": "Path(`/a`)", "service": "web", "middlewares": ["auth"], "tls": {}, "priority": 7, "entryPoints": ["web"]});
    let rich_service = json!({
        "servers": servers(11), "passHostHeader": false, "responseForwarding": {"flushInterval": "90"},
        "sticky": {"cookie": {"secure": true}},
    });
    for (router, service) in [(&rich_router, &rich_service), (&router, &service)] {
        let passed = verdict(&server, &apply(router, service).await, "passed").await;
        assert_eq!(passed["proof"]["summary"], "2 of 2 have it.");
    }

    let foreign = json!({"rule": "Path(`/`)", "service": "web", "middlewares": ["gone@file"]});
    let broken = verdict(&server, &apply(&foreign, &service).await, "failed").await;
    assert_holds(&broken["verification"]["reason"], &["has an error in http/routers/Web"]);
    verdict(&server, &revert_of(&broken), "passed").await;

    // Traefik refuses all its keys for a field that it does not know, which a plan can only call unknown.
    let from_the_future = json!({"rule": "Path(`/b`)", "service": "web", "quantumTunnel": "on"});
    let ignored = verdict(&server, &apply(&from_the_future, &service).await, "failed").await;
    assert_holds(&ignored["verification"]["reason"], &["has not taken the change in time"]);
    assert!(plain.has_refused());
    verdict(&server, &revert_of(&ignored), "passed").await;

    // A change that only deletes a key is seen to be ignored too.
    verdict(&server, &apply(&rich_router, &service).await, "passed").await;
    let mut unlocked = rich_router.clone();
    unlocked.as_object_mut().unwrap().remove("middlewares");
    consul.put("traefik/tcp/quantumTunnel", "on").await;
    server
        .patch(
            "/v1/workspaces/edge/settings",
            json!({"verify": {"readers": true, "seconds": 1, "deadline_seconds": 1}}),
        )
        .await
        .ok();
    verdict(&server, &apply(&unlocked, &service).await, "failed").await;
}

#[tokio::test]
async fn a_revert_that_does_not_bring_the_health_back_says_so() {
    let (consul, receiver) = tokio::join!(Consul::start(), Receiver::start());
    let server = Server::start(&consul.address()).await;
    let page = Proxy::answering(|_| (200, "all is well".to_owned())).await;
    let config = |value: &str| json!({"format": "kv", "prefixes": {"app/": {"a": value}}});
    server.workspace("app", config("old")).await;
    server.converge("app").await;
    let probe = json!({"url": format!("http://{}/health?deep=1", page.address()), "contains": "well"});
    let verify = json!({"http": [probe], "seconds": 3, "on_failure": "revert"});
    server
        .patch(&format!("{APP}/settings"), json!({"verify": verify, "notifications": [{"url": receiver.url()}]}))
        .await
        .ok();
    server.put(&format!("{APP}/config"), config("good")).await.ok();
    verdict(&server, &server.converge("app").await, "passed").await;

    // Once it has seen the bad value, the page stays down.
    server.put(&format!("{APP}/config"), config("bad")).await.ok();
    page.take_requests();
    let mut requests = 0;
    page.clear_rules();
    page.rule(move |_| {
        requests += 1;
        Some(Fault::Before(Action::Answer(200, if requests == 1 { "all is well" } else { "down" }.to_owned())))
    });
    let bad = verdict(&server, &server.converge("app").await, "failed").await;
    let revert = verdict(&server, &revert_of(&bad), "failed").await;
    assert_eq!(receiver.nth(1, "plan.revert_did_not_help").await["plan"], revert["id"]);
    assert_eq!(server.items("/v1/audit?action=plan.revert_did_not_help").await.len(), 1);
    assert_eq!(server.get(APP).await.ok()["sync_status"], "failing");
    assert_eq!(consul.keys().await["app/a"], "good");

    let passed = json!({"status": "passed", "comment": "The database was down"});
    server.post(&Api::plan_path(&revert, "/verification"), passed).await.ok();
    eventually("the alarm to end", async || (server.get(APP).await.ok()["sync_status"] == "out_of_sync").then_some(()))
        .await;
}
