//! The watcher. Unless a test says otherwise the periodic comparison is an hour away, so blocking queries do the work.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Action, Api, Consul, Fault, Gate, Postgres, Proxy, Receiver, Seen, Server, eventually};

const DETECTED: &str = "drift.detected";
const CLEARED: &str = "drift.cleared";

struct Watched {
    consul: Consul,
    proxy: Proxy,
    server: Server,
    receiver: Receiver,
}

#[tokio::test]
async fn a_hand_edit_is_announced_once_by_its_key() {
    let Watched { consul, mut server, receiver, proxy: _proxy } = watched(json!({"ignore": ["web/theirs"]})).await;
    let edits = [("web/a", Some("by hand")), ("web/b", None), ("web/stray", Some("by hand"))];
    for (round, (path, value)) in edits.into_iter().cycle().take(9).enumerate() {
        let start = Instant::now();
        consul.write([(path, value.map(|value| (value.as_bytes(), 0)))]).await;
        let event = receiver.nth(round + 1, DETECTED).await;
        println!("{path} was announced after {:.2?}", start.elapsed());
        assert_eq!((&event["workspace"], &event["paths"]), (&json!("web"), &json!([path])));
        assert!(!event.to_string().contains("by hand"));
        assert_eq!(workspace(&server).await["sync_status"], "drifted");
        consul.write([(path, (path != "web/stray").then_some((&b"1"[..], 0)))]).await;
        receiver.nth(round + 1, CLEARED).await;
        assert_eq!(workspace(&server).await["sync_status"], "in_sync");
    }

    consul.put("web/a", "by hand").await;
    receiver.nth(10, DETECTED).await;
    // None of these is news.
    assert!(server.terminate().await.success());
    server.restart().await;
    for (path, value) in [("web/a", "by hand"), ("web/theirs", "x"), ("website", "x")] {
        consul.put(path, value).await;
    }
    consul.put("web/b", "last").await;
    let paths =
        async || receiver.events(DETECTED).into_iter().find(|event| event["paths"] == json!(["web/a", "web/b"]));
    eventually("the last drift", paths).await;
    assert_eq!(distinct(&receiver, DETECTED), 11);
}

#[tokio::test]
async fn an_apply_is_not_drift() {
    let Watched { consul, proxy, server, receiver } = watched(json!({})).await;
    let (gate, keys) = (Gate::default(), (0..200).map(|number| (format!("key{number}"), 1)).collect::<Value>());
    server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"web/": keys}})).await.ok();
    let plan = server.plan("web", json!({})).await;
    assert_eq!(workspace(&server).await["sync_status"], "waiting_for_approval");
    proxy.nth(3, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    server.act(&plan, "approve").await.ok();
    server.act(&plan, "apply").await.ok();
    gate.reached().await;

    // A neighbour's drift shows that the watcher has been round while the apply is half done.
    create(&server, "other", &receiver, json!({})).await;
    consul.put("other/a", "by hand").await;
    receiver.nth(1, DETECTED).await;
    assert_eq!(workspace(&server).await["sync_status"], "applying");
    assert_eq!(server.items("/v1/workspaces/web/drift").await, [] as [Value; 0]);
    consul.put("web/meanwhile", "by hand").await;
    gate.release().await;
    assert_eq!(server.settled(&plan).await["status"], "applied");
    receiver.nth(2, DETECTED).await;
    let paths: Vec<_> = receiver.events(DETECTED).iter().map(|event| event["paths"].clone()).collect();
    assert_eq!(paths, [json!(["other/a"]), json!(["web/meanwhile"])]);
    server.converge("web").await;
    receiver.nth(1, CLEARED).await;

    server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"other/": {}}})).await.ok();
    assert_eq!(server.plan("web", json!({})).await["status"], "errored");
    assert_eq!(workspace(&server).await["sync_status"], "failing");
}

#[tokio::test]
async fn an_edit_that_makes_an_apply_stale_is_drift() {
    let Watched { consul, proxy, server, receiver } = watched(json!({"required_approvals": 0})).await;
    create(&server, "other", &receiver, json!({})).await;
    server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"web/": {"a": 2, "b": 1}}})).await.ok();
    let (plan, gate) = (server.plan("web", json!({})).await, Gate::default());
    proxy.nth(1, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    server.act(&plan, "apply").await.ok();
    gate.reached().await;
    consul.put("web/a", "by hand").await;
    for round in 1..=2 {
        consul.put("other/a", format!("round {round}")).await;
        receiver.nth(round, DETECTED).await;
    }
    gate.release().await;
    assert_eq!(server.settled(&plan).await["status"], "stale");
    assert_eq!(receiver.nth(3, DETECTED).await["paths"], json!(["web/a"]));
}

#[tokio::test]
async fn settings_take_effect_at_once() {
    let Watched { consul, server, receiver, proxy: _proxy } = watched(json!({})).await;
    let set = async |settings| server.patch("/v1/workspaces/web/settings", settings).await.ok();
    consul.put("web/stray", "by hand").await;
    receiver.nth(1, DETECTED).await;
    set(json!({"on_drift": "off"})).await;
    assert_eq!(workspace(&server).await["sync_status"], "in_sync");
    set(json!({"on_drift": "report"})).await;
    receiver.nth(2, DETECTED).await;
    set(json!({"ignore": ["web/stray"]})).await;
    receiver.nth(1, CLEARED).await;
}

#[tokio::test]
async fn plans_for_drift_do_not_pile_up() {
    let Watched { consul, server, receiver, proxy: _proxy } = watched(json!({"on_drift": "plan"})).await;
    let open = async || server.items("/v1/workspaces/web/plans?status=planned").await;
    for round in 1..=5 {
        consul.put(&format!("web/stray{round}"), "by hand").await;
        receiver.nth(round, DETECTED).await;
        assert!(open().await.len() <= 1);
    }
    let whole = async || open().await.into_iter().find(|plan| plan["summary"]["delete"] == 5);
    assert_eq!(eventually("a plan for all of it", whole).await["origin"], "drift");
    assert_eq!(open().await.len(), 1);

    for round in 1..=5 {
        consul.delete(&format!("web/stray{round}")).await;
    }
    let is_in_sync = async || (workspace(&server).await["sync_status"] == "in_sync").then_some(());
    eventually("the needless plan to go", is_in_sync).await;
}

#[tokio::test]
async fn a_plan_for_drift_that_missed_consul_is_made_again_when_it_answers() {
    let Watched { consul, proxy, server, receiver } = watched(json!({})).await;
    consul.put("web/a", "by hand").await;
    receiver.nth(1, DETECTED).await;
    proxy.rule(|_| Some(Fault::Before(Action::Answer(500, "No cluster leader".to_owned()))));
    server.patch("/v1/workspaces/web/settings", json!({"on_drift": "plan"})).await.ok();
    let with = async |status| server.items(&format!("/v1/workspaces/web/plans?status={status}")).await;
    eventually("the plan to error", async || with("errored").await.pop()).await;

    proxy.clear_rules();

    let plan = eventually("the next plan", async || with("planned").await.pop()).await;
    assert_eq!((&plan["origin"], &plan["summary"]["drift"]), (&json!("drift"), &json!(1)));
    assert_eq!(with("errored").await.len(), 1);
}

#[tokio::test]
async fn repairs_back_off_from_another_writer() {
    let settings = json!({"on_drift": "plan", "required_approvals": 0});
    let Watched { consul, server, proxy: _proxy, receiver: _receiver } = watched(settings).await;
    server.patch("/v1/workspaces/web/settings", json!({"auto_apply": "always"})).await.ok();
    for _ in 0..3 {
        consul.put("web/a", "theirs").await;
        eventually("the repair", async || (consul.keys().await["web/a"] == "1").then_some(())).await;
    }
    let plans = server.items("/v1/workspaces/web/plans").await;
    let made = |index: usize| plans[index]["created_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let pauses = [made(1).duration_since(made(2)), made(0).duration_since(made(1))].map(|pause| pause.as_secs_f64());
    assert!(plans.len() == 4 && pauses[0] > 4.0 && pauses[1] > 9.0, "{pauses:?}");
}

#[tokio::test]
async fn the_periodic_comparison_finds_what_no_watch_reports() {
    let (consul, receiver) = (Consul::start().await, Receiver::start().await);
    let proxy = Proxy::start(&consul.address()).await;
    proxy.rule(|seen| is_watch(seen).then_some(Fault::Before(Action::Delay(Duration::from_secs(3600)))));
    let server = Server::configure(&proxy.address()).env("KVPLAN_DRIFT_SECONDS", "1").run().await;
    create(&server, "web", &receiver, json!({})).await;
    for round in 1..=2 {
        consul.put("web/a", format!("round {round}")).await;
        assert_eq!(receiver.nth(round, DETECTED).await["paths"], json!(["web/a"]));
    }
}

#[tokio::test]
async fn a_busy_prefix_is_read_at_leisure_and_an_outage_is_outlived() {
    let Watched { consul, proxy, receiver, server: _server } = watched(json!({"ignore": ["web/busy"]})).await;
    proxy.request(is_watch).await;
    proxy.take_requests();
    let start = Instant::now();
    for number in 0..1000 {
        consul.put("web/busy", number.to_string()).await;
    }
    let (requests, seconds) = (proxy.take_requests().len(), start.elapsed().as_secs_f64());
    assert!(requests as f64 <= 8.0 + 6.0 * seconds, "{requests} requests in {seconds} s");

    proxy.rule(|_| Some(Fault::Before(Action::Answer(500, "No cluster leader".to_owned()))));
    consul.put("web/a", "by hand").await;
    eventually("failed looks", async || (proxy.requests().len() > 4).then_some(())).await;
    proxy.clear_rules();
    assert_eq!(receiver.nth(1, DETECTED).await["paths"], json!(["web/a"]));
}

#[tokio::test]
async fn a_plans_reading_stands_in_for_a_look_only_if_it_began_after_the_edit() {
    let Watched { consul, proxy, server, receiver } = watched(json!({})).await;
    let keys = (0..1000).map(|number| (format!("key{number}"), 1)).collect::<Value>();
    server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"web/": keys}})).await.ok();
    server.converge("web").await;
    create(&server, "other", &receiver, json!({})).await;
    let reads = |folder: &'static str| move |seen: &Seen| seen.target.contains(&format!("kv/{folder}/?recurse"));
    let has_drifted = async |path: &str| {
        let names_it = |event: &Value| event["paths"].as_array().unwrap().contains(&json!(path));
        eventually(path, async || receiver.events(DETECTED).into_iter().find(names_it)).await;
    };
    let let_the_watcher_go_round = async |paths: [&str; 2]| {
        for path in paths {
            consul.put(path, "by hand").await;
            has_drifted(path).await;
        }
    };
    let hold_the_watcher = async |path: &str| {
        let gate = Gate::default();
        proxy.nth(1, reads("other"), Fault::Before(Action::Hold(gate.clone())));
        consul.put(path, "by hand").await;
        gate.reached().await;
        gate
    };
    let wake_it_with = async |value: &str| {
        consul.put("web/key0", value).await;
        let index = format!("&index={}&", consul.modify_index("web/key0").await);
        proxy.request(|seen| seen.target.contains("kv/web/?") && seen.target.contains(&index)).await;
    };
    let plan_finds_nothing = async || assert_eq!(server.plan("web", json!({})).await["status"], "no_changes");
    let_the_watcher_go_round(["other/1", "other/2"]).await;

    let watcher = hold_the_watcher("other/3").await;
    consul.put("web/key0", "for a moment").await;
    wake_it_with("1").await;
    plan_finds_nothing().await;
    proxy.take_requests();
    watcher.release().await;
    let_the_watcher_go_round(["other/4", "other/5"]).await;
    assert!(!proxy.requests().iter().any(reads("web")));

    // After a new setting the plan is made in full, and so has a reading to give again.
    server.patch("/v1/workspaces/web/settings", json!({"ignore": ["elsewhere"]})).await.ok();
    server.converge("web").await;
    let_the_watcher_go_round(["other/6", "other/7"]).await;
    let (watcher, answer) = (hold_the_watcher("other/8").await, Gate::default());
    proxy.nth(1, reads("web"), Fault::After(Action::Hold(answer.clone())));
    tokio::join!(plan_finds_nothing(), async {
        answer.reached().await;
        wake_it_with("by hand").await;
        answer.release().await;
    });
    watcher.release().await;
    has_drifted("web/key0").await;
}

#[tokio::test]
async fn workspaces_share_their_watches() {
    // A watch for each would take more connections than Consul allows.
    let consul = Consul::start_with(json!({"limits": {"http_max_conns_per_client": 50}})).await;
    let (server, receiver) = (rarely_comparing(&consul.address()).run().await, Receiver::start().await);
    for number in 0..70 {
        create(&server, &format!("team{number}"), &receiver, json!({})).await;
    }
    for (round, number) in [0, 33, 69].into_iter().enumerate() {
        consul.put(&format!("team{number}/a"), "by hand").await;
        assert_eq!(receiver.nth(round + 1, DETECTED).await["workspace"], format!("team{number}"));
    }
}

#[tokio::test]
async fn of_two_servers_one_reports_and_the_other_takes_over() {
    let (consul, postgres, receiver) = (Consul::start().await, Postgres::start().await, Receiver::start().await);
    let database = postgres.create_database().await;
    let replica = || rarely_comparing(&consul.address()).on_postgres(&database).env("KVPLAN_LEASE_SECONDS", "4").run();
    let (mut first, mut second) = (replica().await, replica().await);
    create(&second, "web", &receiver, json!({})).await;
    for round in 1..=4 {
        match round {
            3 => first.kill(),
            4 => {
                first.restart().await;
                second.kill();
            }
            _ => {}
        }
        consul.put(&format!("web/stray{round}"), "by hand").await;
        let has_all = |event: &Value| event["paths"].as_array().unwrap().len() == round;
        eventually("the drift", async || receiver.events(DETECTED).into_iter().find(has_all)).await;
    }
    assert_eq!(distinct(&receiver, DETECTED), 4);
}

/// The workspace `web` is applied, and tells the receiver of its drift.
async fn watched(settings: Value) -> Watched {
    let (consul, receiver) = (Consul::start().await, Receiver::start().await);
    let proxy = Proxy::start(&consul.address()).await;
    let server = rarely_comparing(&proxy.address()).run().await;
    create(&server, "web", &receiver, settings).await;
    Watched { consul, proxy, server, receiver }
}

fn rarely_comparing(consul: &str) -> Server {
    Server::configure(consul).env("KVPLAN_DRIFT_SECONDS", "3600")
}

async fn create(api: &Api, name: &str, receiver: &Receiver, mut settings: Value) {
    settings["notifications"] = json!([{"url": receiver.url(), "events": [DETECTED, CLEARED]}]);
    let config = json!({"format": "kv", "prefixes": {format!("{name}/"): {"a": 1, "b": 1}}});
    api.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
    api.converge(name).await;
}

async fn workspace(api: &Api) -> Value {
    api.get("/v1/workspaces/web").await.ok()
}

fn is_watch(seen: &Seen) -> bool {
    seen.target.contains("&wait=")
}

/// A server that stops while it delivers makes the next one send the same notification again, under the same id.
fn distinct(receiver: &Receiver, name: &str) -> usize {
    let named = receiver.0.requests().into_iter().filter(|seen| seen.json()["event"] == name);
    named.map(|seen| seen.header("webhook-id")).collect::<std::collections::HashSet<_>>().len()
}
