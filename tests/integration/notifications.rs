//! Notifications, and the event stream.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::support::{Action, Api, Consul, Fault, Gate, Port, Postgres, Proxy, Receiver, Seen, Server, eventually};

#[tokio::test]
async fn a_notification_is_signed_and_holds_paths_but_no_values() {
    let (consul, receiver, key) = (Consul::start().await, Receiver::start().await, b"0123456789abcdef01234567");
    let server = Server::start(&consul.address()).await;
    let secret = format!("whsec_{}", BASE64_STANDARD.encode(key));
    let keys = (0..150).map(|number| (format!("key{number:03}"), "a-private-value")).collect();
    create(&server, "web", keys, json!([{"url": receiver.url(), "secret": secret}])).await;
    server.plan("web", json!({"speculative": true})).await;
    let plan = server.converge("web").await;

    let (planned, applied) = (receiver.nth(1, "plan.planned").await, receiver.nth(1, "plan.applied").await);
    assert_eq!((&planned["plan"], &applied["plan"], &applied["url"]), (&plan["id"], &plan["id"], &plan["url"]));
    assert_eq!((&applied["summary"], &applied["paths"][0]), (&plan["summary"], &json!("web/key000")));
    assert_eq!(applied["paths"].as_array().unwrap().len(), 100);
    assert_eq!(receiver.0.requests().len(), 2);
    for seen in receiver.0.requests() {
        assert_eq!(seen.header("webhook-signature").unwrap(), signature(&seen, key));
        assert!(!seen.json().to_string().contains("a-private-value"));
    }
    let shown = server.get("/v1/workspaces/web").await.text + &server.get("/v1/audit").await.text;
    assert!(!shown.contains("secret-path") && !shown.contains(&secret));

    for mistake in [
        json!({"url": "ftp://127.0.0.1/"}),
        json!({"url": receiver.url(), "events": ["plan.aplied"]}),
        json!({"url": receiver.url(), "secret": "whsec_!"}),
        json!({"url": receiver.url(), "format": "teams"}),
    ] {
        server
            .patch("/v1/workspaces/web/settings", json!({"notifications": [mistake]}))
            .await
            .problem(422, "invalid_request");
    }
}

#[tokio::test]
async fn a_secret_without_the_prefix_signs_as_it_stands_even_if_it_is_base64() {
    let (consul, encoded, plain) = (Consul::start().await, Receiver::start().await, Receiver::start().await);
    let server = Server::start(&consul.address()).await;
    let receivers =
        json!([{"url": encoded.url(), "secret": "c2VjcmV0IQ"}, {"url": plain.url(), "secret": "two words"}]);
    create(&server, "web", json!({"a": 1}), receivers).await;
    server.plan("web", json!({})).await;

    let seen = encoded.0.request(|_| true).await;
    assert_eq!(seen.header("webhook-signature").unwrap(), signature(&seen, b"c2VjcmV0IQ"));
    let seen = plain.0.request(|_| true).await;
    assert_eq!(seen.header("webhook-signature").unwrap(), signature(&seen, b"two words"));
}

#[tokio::test]
async fn a_receiver_can_end_the_retries_or_put_them_off() {
    let consul = Consul::start().await;
    let (gone, busy) = (Proxy::answering(|_| (410, String::new())).await, Proxy::start("").await);
    busy.rule(|_| Some(Fault::Before(Action::Header(429, "retry-after", "3".into()))));
    let server = Server::start(&consul.address()).await;
    let receivers = [&gone, &busy].map(|receiver| json!({"url": format!("http://{}", receiver.address())}));
    create(&server, "web", json!({"a": 1}), json!(receivers)).await;
    server.plan("web", json!({})).await;

    let tries = eventually("a retry", async || Some(busy.requests()).filter(|tries| tries.len() > 1)).await;
    assert!(tries[1].time - tries[0].time >= Duration::from_secs(3));
    assert_eq!(gone.requests().len(), 1);
}

#[tokio::test]
async fn slack_gets_a_message_in_which_a_path_is_only_text() {
    let (consul, slack) = (Consul::start().await, Receiver::start().await);
    let server = Server::start(&consul.address()).await;
    let receivers = json!([{"url": slack.url(), "format": "slack", "events": ["plan.applied"]}]);
    create(&server, "web", json!({"`<!channel>&": "a-private-value"}), receivers).await;
    let plan = server.converge("web").await;
    let message = slack.0.request(|_| true).await.json();
    let text = message["text"].as_str().unwrap();
    assert!(text.starts_with(&format!("<{}|web>: plan applied", plan["url"].as_str().unwrap())), "{text}");
    assert!(text.ends_with("• `web/'&lt;!channel&gt;&amp;`"), "{text}");
}

#[tokio::test]
async fn a_receiver_that_is_down_holds_up_nothing_and_is_tried_again_after_a_crash() {
    let (consul, unused, gate) = (Consul::start().await, Port::claim(), Gate::default());
    let (hanging, failing) = (Proxy::start("").await, Proxy::answering(|_| (503, String::new())).await);
    hanging.nth(1, |_| true, Fault::Before(Action::Hold(gate.clone())));
    let mut server = Server::start(&consul.address()).await;
    let receivers = [hanging.address(), failing.address(), unused.address()]
        .map(|address| json!({"url": format!("http://{address}/secret-path"), "events": ["plan.planned"]}));
    create(&server, "web", json!({"a": 1}), json!(receivers)).await;
    let plan = server.plan("web", json!({})).await;
    gate.reached().await;
    assert_eq!(server.apply(&plan).await["status"], "applied");

    let tries = eventually("a retry", async || Some(failing.requests()).filter(|tries| tries.len() > 1)).await;
    assert!(!server.process.log().contains("secret-path"));
    server.kill();
    failing.clear_rules();
    failing.rule(|_| Some(Fault::Before(Action::Answer(204, String::new()))));
    failing.take_requests();
    server.restart().await;
    let identity = |seen: &Seen| (seen.header("webhook-id").unwrap(), seen.body.clone());
    assert_eq!(identity(&tries[1]), identity(&tries[0]));
    assert_eq!(identity(&failing.request(|_| true).await), identity(&tries[0]));
}

#[tokio::test]
async fn the_stream_shows_what_its_token_may_see_from_any_server_and_ends_with_it() {
    let (consul, postgres) = (Consul::start().await, Postgres::start().await);
    let database = postgres.create_database().await;
    let (proxy, gate) = (Proxy::start(&consul.address()).await, Gate::default());
    let replica = || Server::configure(&proxy.address()).on_postgres(&database).run();
    let (server, other) = (replica().await, replica().await);
    server.with_token("").get("/v1/events").await.problem(401, "unauthorized");
    let grant = json!({"subject": "ana", "grants": [{"role": "viewer", "workspaces": "web"}]});
    let token = server.post("/v1/tokens", grant).await.ok();
    let mut stream = Stream::open(&other.with_token(token["token"].as_str().unwrap())).await;

    for name in ["hidden", "web"] {
        create(&server, name, (0..200).map(|number| (format!("key{number}"), 1)).collect(), json!([])).await;
    }
    server.converge("hidden").await;
    proxy.nth(3, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    let plan = server.plan("web", json!({})).await;
    server.act(&plan, "approve").await.ok();
    server.act(&plan, "apply").await.ok();
    let mut events = stream.until("plan.progress").await;
    gate.reached().await;
    gate.release().await;
    events.extend(stream.until("plan.applied").await);
    consul.put("web/key0", "by hand").await;
    events.extend(stream.until("drift.detected").await);
    assert!(events.iter().all(|event| event["workspace"] == "web"), "{events:?}");
    let names: Vec<_> =
        events.iter().filter_map(|event| event["event"].as_str()).filter(|name| *name != "plan.progress").collect();
    let expected = ["plan.queued", "plan.planning", "plan.planned", "plan.approved", "plan.applying", "plan.applied"];
    assert_eq!(names, [&expected[..], &["drift.detected"]].concat());
    assert!(events.iter().any(|event| event["progress"]["total"] == 200), "{events:?}");
    assert_eq!(events.last().unwrap()["paths"], json!(["web/key0"]));

    server.delete(&format!("/v1/tokens/{}", token["id"].as_str().unwrap())).await.ok();
    assert_eq!(stream.next().await, None);
}

struct Stream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Stream {
    async fn open(api: &Api) -> Self {
        let response = api.request(Method::GET, "/v1/events").send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new() }
    }

    async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            self.unread.extend(self.response.chunk().await.unwrap()?);
        }
    }

    async fn until(&mut self, name: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["event"] != name) {
            events.push(self.next().await.expect("the stream goes on"));
        }
        events
    }
}

fn signature(seen: &Seen, key: &[u8]) -> String {
    let [id, time] = ["webhook-id", "webhook-timestamp"].map(|name| seen.header(name).unwrap());
    let mac =
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(format!("{id}.{time}.")).chain_update(&seen.body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

async fn create(api: &Api, name: &str, keys: Value, notifications: Value) {
    let config = json!({"format": "kv", "prefixes": {format!("{name}/"): keys}});
    api.post("/v1/workspaces", json!({"name": name, "config": config, "settings": {"notifications": notifications}}))
        .await
        .ok();
}
