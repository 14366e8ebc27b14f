//! A Nomad that hangs, and templates that take too long.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{idle, plan, start, templates};
use crate::support::{APP, Api, Nomad, Rig, codes, eventually};

#[tokio::test]
async fn a_hung_nomad_holds_back_only_what_would_apply_itself() {
    let keys = |host: &str| json!({"app/host": host, "app/late": "1", "app/flag": "1"});
    let (consul, mut server) = start(&keys("a")).await;
    let nomad = Nomad::start(&consul.address()).await;
    nomad.register(idle(&nomad, "report", r#"HOST={{ key "app/host" }}"#)).await;
    server.put("/v1/readers/prod", json!({"kind": "nomad", "address": nomad.url()})).await.ok();
    server.patch(&format!("{APP}/settings"), json!({"auto_apply": "always"})).await.ok();
    // A refresh stores what it has found before the next one starts.
    assert_eq!(server.get("/v1/readers/prod").await.ok()["readers"], 1);
    nomad.process.signal(Signal::STOP);
    server.restart().await;

    let stopped = plan(&server, &json!({"app/late": "1", "app/flag": "1"}), json!({})).await;
    assert_eq!(codes(&stopped), ["breaks_reader", "readers_unknown"], "what was last known outlives a restart");
    server.get(&format!("{APP}/state/keys?unread=true")).await.problem(409, "readers_unknown");
    let held = plan(&server, &keys("b"), json!({})).await;
    assert_eq!((&held["status"], &held["blockers"][0]["needs_person"]), (&json!("approved"), &json!(false)), "{held}");
    assert_eq!(server.apply(&held).await["status"], "applied", "a person is not held back");
    assert_eq!(server.plan("app", json!({"set": {"app/flag": "2"}})).await["status"], "applied");

    let held = plan(&server, &keys("c"), json!({})).await;
    assert_eq!(held["status"], "approved");
    nomad.process.signal(Signal::CONT);
    assert!(!codes(&until_it_is(&server, &held, "applied").await).contains(&"readers_unknown"));

    // kvplan has not seen this job when Nomad hangs again.
    server.kill();
    nomad.register(idle(&nomad, "late", r#"LATE={{ key "app/late" }}"#)).await;
    nomad.process.signal(Signal::STOP);
    server.restart().await;
    let held = plan(&server, &json!({"app/host": "c", "app/flag": "1"}), json!({})).await;
    assert_eq!(held["status"], "approved");
    nomad.process.signal(Signal::CONT);
    assert!(codes(&until_it_is(&server, &held, "errored").await).contains(&"breaks_reader"));
    assert_eq!(consul.keys().await["app/late"], "1");
}

#[tokio::test]
async fn no_key_is_called_unread_when_the_readers_take_too_long() {
    let rig = Rig::start_with(|server| server.env("KVPLAN_MAX_EVALUATION_SECONDS", "2")).await;
    rig.applied(&json!({"app/read": "1", "app/unread": "1"})).await;
    let slow = r#"{{ key "app/read" }}{{ range $n := loop 30 }}{{ regexMatch (printf "\\pL{20}%d" $n) "" }}{{ end }}"#;
    templates(&rig, (0..100).map(|number| (format!("file{number}"), slow)).collect()).await;

    let refusal = rig.get(&format!("{APP}/state/keys?unread=true")).await.problem(409, "readers_unknown");
    assert!(refusal.to_string().contains("KVPLAN_MAX_EVALUATION_SECONDS"), "{refusal}");
}

async fn until_it_is(api: &Api, plan: &Value, status: &str) -> Value {
    eventually(status, async || Some(api.settled(plan).await).filter(|plan| plan["status"] == status)).await
}
