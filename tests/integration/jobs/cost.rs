//! What onlookers cost, counted in loads and requests. `scripts/bench onlookers` gives the ratios.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{create, metric, workspace};
use crate::support::{
    ADMIN_TOKEN, APP, Action, Consul, Fault, Gate, Port, Rig, Seen, Server, eventually, numbered, owning,
};

#[tokio::test]
async fn an_event_is_loaded_once_for_all_streams() {
    let rig = Rig::start().await;
    let mut streams = join_all((0..100).map(|_| rig.request(Method::GET, "/v1/events").send())).await;
    rig.applied(&numbered(1, "1")).await;
    for stream in streams.iter_mut().map(|stream| stream.as_mut().unwrap()) {
        let mut text = String::new();
        while !text.contains("event: plan.applied") {
            text += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
        }
    }
    // The plan has had six statuses, and perhaps some progress.
    assert!((6.0..10.0).contains(&metric(&rig, "kvplan_events_loaded_total").await));
}

#[tokio::test]
async fn streams_leave_the_process_files_for_everything_else() {
    let nobody = Port::claim();
    let mut server = Server::configure(&nobody.address());
    let mut command = server.process.command("sh");
    command.envs(&server.environment).args(["-c", r#"ulimit -n 128; exec "$0" serve"#, env!("CARGO_BIN_EXE_kvplan")]);
    server.process.spawn(&mut command);
    eventually("the server", async || server.request(Method::GET, "/readyz").send().await.ok()).await;

    let mut streams = Vec::new();
    for _ in 0..200 {
        streams.push(server.request(Method::GET, "/v1/events").send().await.unwrap());
    }
    let count = |status: u16| streams.iter().filter(|stream| stream.status() == status).count();
    assert_eq!((count(200), count(503)), (64, 136));
    server.get("/healthz").await.ok();
}

#[tokio::test]
async fn readers_share_one_load_of_the_state_and_one_read_of_consul() {
    let mut rig = Rig::start().await;
    rig.applied(&numbered(200, &"x".repeat(5000))).await;
    rig.server.restart().await;
    let is_read = |seen: &Seen| seen.target.contains("recurse");
    let gate = Gate::default();
    rig.proxy.take_requests();
    rig.proxy.nth(1, is_read, Fault::Before(Action::Hold(gate.clone())));

    let (keys, drift) = (format!("{APP}/state/keys"), format!("{APP}/drift"));
    let drifts = join_all((0..12).map(|_| rig.get(&drift)));
    let meanwhile = async {
        let keys = join_all((0..12).map(|_| rig.get(&keys))).await;
        // The first reader's probe shows that it has waited long enough for the others to arrive.
        rig.proxy.request(|seen| seen.target.contains("kvplan-probe")).await;
        gate.release().await;
        keys
    };
    let (drifts, keys) = tokio::join!(drifts, meanwhile);

    assert!(drifts.iter().chain(&keys).all(|reply| reply.status == 200));
    assert_eq!(metric(&rig, "kvplan_blob_loads_total").await, 1.0);
    assert_eq!(rig.proxy.requests().iter().filter(|seen| is_read(seen)).count(), 2);
}

#[tokio::test]
async fn large_uploads_take_turns() {
    let limits =
        |server: Server| server.env("KVPLAN_MAX_BODY_BYTES", "3000000").env("KVPLAN_CLIENT_TIMEOUT_SECONDS", "2");
    let rig = Rig::start_with(limits).await;
    let (path, large) = (format!("{APP}/config"), owning(&numbered(400, &"x".repeat(5000))));
    let mut slow = TcpStream::connect(rig.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "PUT {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\nContent-Length: 2000000\r\n\r\n"
    );
    slow.write_all(head.as_bytes()).await.unwrap();
    let trickle = async {
        while slow.write_all(&[b' '; 1024]).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let others = async {
        let refused = async || Some(rig.put(&path, large.clone()).await).filter(|reply| reply.status == 503);
        eventually("a refusal", refused).await.problem(503, "overloaded");
        rig.put(&path, owning(&numbered(1, "small"))).await.ok();
    };
    tokio::select! {
        () = trickle => panic!("the slow upload was cut off"),
        () = others => {}
    }
    drop(slow);
    rig.put(&path, large).await.ok();
}

#[tokio::test]
async fn a_large_prefix_that_wakes_the_watcher_for_nothing_is_read_less_often() {
    let consul = Consul::start().await;
    let proxy = crate::support::Proxy::start(&consul.address()).await;
    let server = Server::configure(&proxy.address()).env("KVPLAN_DRIFT_SECONDS", "3600").run().await;
    create(&server, "app", json!({"ignore": ["app/busy"]}), "dc1").await;
    server.put(&format!("{APP}/config"), owning(&numbered(100, &"x".repeat(5000)))).await.ok();
    server.converge("app").await;

    let count = |word: &str| proxy.requests().iter().filter(|seen| seen.target.contains(word)).count();
    proxy.take_requests();
    let woken_often = async || {
        consul.put("app/busy", fastrand::u64(..).to_string()).await;
        (count("&wait=") >= 16).then_some(())
    };
    eventually("sixteen wakes", woken_often).await;
    assert!(count("recurse") <= 6, "{} reads", count("recurse"));

    consul.put("app/k000", "by hand").await;
    eventually("the drift", async || (workspace(&server, "app").await["sync_status"] == "drifted").then_some(())).await;
}
