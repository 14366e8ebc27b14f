//! A real Traefik, which is configured from its own kind of file.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::readers;
use crate::support::{Action, Api, Consul, Fault, Gate, Proxy, Seen, Server, Traefik, codes, eventually};

const ROUTES: usize = 6;

#[tokio::test]
async fn a_misspelt_field_or_name_stops_the_plan() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    server.put("/v1/readers/edge", json!({"kind": "traefik"})).await.ok();
    server.post("/v1/workspaces", json!({"name": "edge"})).await.ok();
    let file = "http:\n  routers:\n    web:\n      rule: Path(`/`)\n      service: noop@internal\n      tls: {}\n      \
                middlewares: [auth]\n  middlewares:\n    auth:\n      basicAuth:\n        users: ['a:b']\n";
    for (wrong, words) in [
        (file.replace("middlewares: [", "middleware: ["), r#"did you mean "middlewares"?"#),
        (file.replace("[auth]", "[atuh]"), r#"did you mean "auth"?"#),
    ] {
        let stopped = plan(&server, &wrong).await;
        assert_eq!(codes(&stopped), ["breaks_reader"], "{stopped}");
        let reader = &readers(&server, &stopped).await[0];
        assert!(reader["effect"] == "fails" && reader["reason"].as_str().unwrap().contains(words), "{reader}");
    }
    assert_eq!(server.apply(&plan(&server, file).await).await["status"], "applied");
    let traefik = Traefik::start(&consul.address()).await;
    let router = eventually("the router", async || traefik.loaded().await["routers"].get("web@consul").cloned()).await;
    assert!(
        router["status"] == "enabled" && router["tls"].is_object() && router["middlewares"][0] == "auth@consul",
        "{router}"
    );
}

#[tokio::test]
async fn every_state_between_two_transactions_is_safe() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::configure(&proxy.address()).env("KVPLAN_TXN_MAX_OPS", "9").run().await;
    server
        .post("/v1/workspaces", json!({"name": "edge", "settings": {"on_drift": "off", "ignore": ["**/seen*/**"]}}))
        .await
        .ok();
    server.put("/v1/readers/edge", json!({"kind": "traefik"})).await.ok();
    let backend = Proxy::answering(|_| (200, "Hello".to_owned())).await;
    let [first, later @ ..] = versions(&format!("http://{}", backend.address()));
    assert_eq!(server.apply(&plan(&server, &first.to_string()).await).await["status"], "applied");
    let traefik = Traefik::start(&consul.address()).await;

    let gates = Arc::new(Mutex::new(Vec::new()));
    let held = gates.clone();
    proxy.rule(move |seen: &Seen| {
        let gate = seen.is_batch().then(Gate::default)?;
        held.lock().unwrap().push(gate.clone());
        Some(Fault::Before(Action::Hold(gate)))
    });
    let mut states = 0;
    for version in later {
        let planned = plan(&server, &version.to_string()).await;
        assert!(codes(&planned).is_empty(), "{planned}");
        server.act(&planned, "approve").await.ok();
        server.act(&planned, "apply").await.ok();
        let next_batch = async || match server.get(&Api::plan_path(&planned, "")).await.ok()["status"].as_str().unwrap()
        {
            // The newest is let go first, which would show a batch that may overtake another.
            "applying" => gates.lock().unwrap().pop().map(Some),
            status => (status == "applied").then_some(None),
        };
        while let Some(gate) = eventually("a batch, or the end", next_batch).await {
            gate.release().await;
            states += 1;
            // Once Traefik has loaded this key, it has loaded all that was written before it.
            consul.put(&format!("traefik/http/middlewares/seen{states}/addPrefix/prefix"), "/a").await;
            let mark = format!("seen{states}@consul");
            eventually("Traefik to load the keys", async || traefik.loaded().await["middlewares"].get(&mark).map(drop))
                .await;
            for route in 0..ROUTES {
                assert_eq!(traefik.status_of(&format!("/open{route}")).await, 200, "state {states}, route {route}");
                assert_eq!(traefik.status_of(&format!("/locked{route}")).await, 401, "state {states}, route {route}");
                assert_ne!(traefik.status_of(&format!("/brief{route}")).await, 200, "state {states}, route {route}");
            }
        }
    }
    assert!(!traefik.has_refused());
    assert!(states > 20, "the applies had only {states} transactions");
}

async fn plan(api: &Api, file: &str) -> Value {
    let config = json!({
        "format": "tree", "prefix": "traefik/", "expand": true, "expand_arrays": true,
        "layers": ["dynamic.yml"], "files": {"dynamic.yml": file},
    });
    api.put("/v1/workspaces/edge/config", config).await.ok();
    api.plan("edge", json!({})).await
}

/// Each serves `/openN` to anyone, and `/lockedN` only with the password. `/briefN` has the password, or is not there.
fn versions(backend: &str) -> [Value; 5] {
    let auth = json!({"basicAuth": {"users": ["ana:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="]}});
    let plain = json!({"headers": {"frameDeny": true}});
    let chain = |members: &[&str]| json!({"chain": {"middlewares": members}});
    let router = |path: &str, service: &str, middlewares: &[&str]| json!({"rule": format!("Path(`/{path}#`)"), "service": service, "middlewares": middlewares});
    let version = |routers: Value, middlewares: Value, service: &str| {
        let services = json!({service: {"loadBalancer": {"servers": [{"url": backend}]}}});
        let for_each_route = |objects: Value| {
            let text = objects.to_string();
            let copies = (0..ROUTES).map(|route| serde_json::from_str(&text.replace('#', &route.to_string())).unwrap());
            Value::Object(copies.flat_map(|copy: serde_json::Map<String, Value>| copy).collect())
        };
        let [routers, middlewares, services] = [routers, middlewares, services].map(for_each_route);
        json!({"http": {"routers": routers, "middlewares": middlewares, "services": services}})
    };
    [
        version(
            json!({"open#": router("open", "a#", &[]), "locked#": router("locked", "a#", &["auth#"])}),
            json!({"auth#": auth}),
            "a#",
        ),
        // The service and the password check get new names, and a route comes.
        version(
            json!({"open#": router("open", "z#", &[]), "locked#": router("locked", "z#", &["plain#", "zauth#"]), "brief#": router("brief", "z#", &["zauth#"])}),
            json!({"zauth#": auth, "plain#": plain}),
            "z#",
        ),
        // The routers get new names, the check moves into a chain, and a route goes.
        version(
            json!({"zopen#": router("open", "z#", &[]), "zlocked#": router("locked", "z#", &["chain#"])}),
            json!({"zauth#": auth, "plain#": plain, "chain#": chain(&["zauth#", "plain#"])}),
            "z#",
        ),
        // The check moves out of the chain again.
        version(
            json!({"zopen#": router("open", "z#", &[]), "zlocked#": router("locked", "z#", &["zauth#", "chain#"])}),
            json!({"zauth#": auth, "plain#": plain, "chain#": chain(&["plain#"])}),
            "z#",
        ),
        // A new router takes over the rule of one that stays.
        version(
            json!({"zzopen#": router("open", "z#", &[]), "zopen#": router("else", "z#", &[]), "zlocked#": router("locked", "z#", &["zauth#"])}),
            json!({"zauth#": auth}),
            "z#",
        ),
    ]
}
