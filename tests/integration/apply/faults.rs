//! Replies that are lost, requests that come late, and a Consul that goes away.

use serde_json::json;

use super::{assert_applied, made, paths, waiting};
use crate::support::{
    APP, Action, BATCH, Consul, ConsulCluster, Fault, Gate, Proxy, Rig, Seen, Server, codes, create_app, eventually,
    numbered,
};

fn network_faults() -> Vec<Fault> {
    let actions = [Action::Drop, Action::Answer(500, "rpc error".to_owned()), Action::Answer(429, String::new())];
    actions.into_iter().flat_map(|action| [Fault::Before(action.clone()), Fault::After(action)]).collect()
}

#[tokio::test]
async fn an_apply_survives_any_fault_at_any_of_its_requests() {
    let rig = Rig::start().await;
    let mut round = 0;
    for fault in network_faults() {
        // The marker's read, the fence, the preflight, three batches, and the closing of their lanes.
        for request in 1..=7 {
            round += 1;
            let keys = numbered(2 * BATCH + 1, &format!("round {round}"));
            let plan = rig.approved(&keys).await;
            rig.proxy.take_requests();
            rig.proxy.nth(request, |_| true, fault.clone());
            assert_applied(&rig, &rig.consul, &rig.apply(&plan).await, &keys).await;
            assert!(rig.proxy.requests().len() > request, "the fault was not met");
            assert_eq!(rig.consul.entries_under("_kvplan/").await.len(), 1, "lanes are left");
        }
    }
}

#[tokio::test]
async fn a_batch_whose_reply_was_lost_is_not_sent_again() {
    let rig = Rig::start().await;
    let mut keys = numbered(100, "new");
    let plan = rig.approved(&keys).await;
    let refence = Gate::default();
    rig.proxy.nth(1, Seen::is_batch, Fault::After(Action::Drop));
    rig.proxy.nth(2, Seen::is_fence, Fault::Before(Action::Hold(refence.clone())));
    rig.act(&plan, "apply").await.ok();
    refence.reached().await;
    // With the key gone again, a second copy of its batch would find the index that it expects.
    rig.consul.delete("app/k000").await;
    refence.release().await;

    assert_eq!(rig.settled(&plan).await["status"], "applied");
    keys.as_object_mut().unwrap().remove("app/k000");
    assert_eq!(rig.consul.keys().await, keys);
}

#[tokio::test]
async fn a_request_that_arrives_after_its_apply_has_ended_writes_nothing() {
    let rig = Rig::start().await;
    let late = Gate::default();
    rig.proxy.nth(1, Seen::is_batch, Fault::Late(Action::Hold(late.clone())));
    rig.applied(&json!({"app/a": "1"})).await;
    rig.applied(&json!({})).await;

    late.release().await;

    assert_eq!(rig.consul.keys().await, json!({}));
}

#[tokio::test]
async fn a_request_that_arrives_after_its_apply_was_canceled_writes_nothing() {
    let rig = Rig::start().await;
    let plan = rig.approved(&numbered(100, "new")).await;
    let (late, refence) = (Gate::default(), Gate::default());
    rig.proxy.nth(1, Seen::is_batch, Fault::Late(Action::Hold(late.clone())));
    rig.proxy.nth(2, Seen::is_fence, Fault::Before(Action::Hold(refence.clone())));
    rig.act(&plan, "apply").await.ok();
    refence.reached().await;
    rig.act(&plan, "cancel").await.ok();
    refence.release().await;
    assert_eq!(rig.settled(&plan).await["status"], "canceled");

    late.release().await;

    assert_eq!((rig.consul.keys().await, rig.state().await), (json!({}), json!({})));
}

#[tokio::test]
async fn a_request_that_arrives_just_before_the_fence_counts() {
    let rig = Rig::start().await;
    let keys = numbered(100, "new");
    let plan = rig.approved(&keys).await;
    let (late, refence) = (Gate::default(), Gate::default());
    rig.proxy.nth(1, Seen::is_batch, Fault::Late(Action::Hold(late.clone())));
    rig.proxy.nth(2, Seen::is_fence, Fault::Before(Action::Hold(refence.clone())));
    rig.act(&plan, "apply").await.ok();
    refence.reached().await;
    late.release().await;
    refence.release().await;

    assert_applied(&rig, &rig.consul, &plan, &keys).await;
    assert_eq!(rig.proxy.requests().iter().filter(|seen| seen.is_batch()).count(), 2);
}

#[tokio::test]
async fn a_cancel_stops_between_batches_and_a_new_plan_finishes() {
    let rig = Rig::start_in_a_row().await;
    let plan = rig.approved(&numbered(200, "new")).await;
    let gate = rig.hold_batch(2);
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.act(&plan, "cancel").await.ok();
    gate.release().await;

    let written = numbered(2 * BATCH, "new");
    assert_eq!(rig.settled(&plan).await["status"], "failed");
    assert_eq!(made(&rig, &plan).await, paths(&written));
    assert_eq!((&rig.consul.keys().await, &rig.state().await), (&written, &written));
    assert_applied(&rig, &rig.consul, &rig.converge("app").await, &numbered(200, "new")).await;
}

#[tokio::test]
async fn an_apply_waits_for_consul_and_says_why() {
    let rig = Rig::start().await;
    let keys = numbered(200, "new");
    let plan = rig.approved(&keys).await;
    cut_off_after_batch(&rig.proxy, 2);
    rig.act(&plan, "apply").await.ok();

    assert_eq!(waiting(&rig, &plan).await["status"], "applying");
    assert!(rig.get(&format!("{APP}/lock")).await.text.contains(plan["id"].as_str().unwrap()));
    assert_eq!(rig.delete(&format!("{APP}?forget=true")).await.status, 409);

    rig.proxy.clear_rules();
    assert_applied(&rig, &rig.consul, &plan, &keys).await;
}

#[tokio::test]
async fn an_abandoned_apply_is_settled_when_consul_returns() {
    let rig = Rig::start_in_a_row().await;
    let plan = rig.approved(&numbered(200, "new")).await;
    cut_off_after_batch(&rig.proxy, 2);
    rig.act(&plan, "apply").await.ok();
    waiting(&rig, &plan).await;

    assert_eq!(rig.act(&plan, "abandon").await.ok()["status"], "failed");
    rig.proxy.clear_rules();

    let written = numbered(2 * BATCH, "new");
    eventually("the batch in doubt to be settled", async || (rig.state().await == written).then_some(())).await;
    assert_eq!(rig.settled(&plan).await["status"], "failed");
    assert_eq!(made(&rig, &plan).await, paths(&written));
    assert_eq!(rig.consul.keys().await, written);
    assert_applied(&rig, &rig.consul, &rig.converge("app").await, &numbered(200, "new")).await;
}

#[tokio::test]
async fn a_marker_that_vanishes_is_settled_by_content() {
    let rig = Rig::start_in_a_row().await;
    let plan = rig.approved(&numbered(200, "new")).await;
    let gate = rig.hold_batch(3);
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    for marker in rig.consul.entries_under("_kvplan/").await.keys() {
        rig.consul.delete(marker).await;
    }
    gate.release().await;

    let (plan, written) = (rig.settled(&plan).await, numbered(2 * BATCH, "new"));
    assert_eq!((&plan["status"], codes(&plan)), (&json!("failed"), vec!["consul_changed"]));
    assert_eq!((&rig.consul.keys().await, &rig.state().await), (&written, &written));
    assert_applied(&rig, &rig.consul, &rig.converge("app").await, &numbered(200, "new")).await;
}

#[tokio::test]
async fn consul_is_restarted_midway() {
    let mut consul = Consul::start_durable().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    create_app(&server).await;
    let keys = numbered(200, "new");
    let (plan, gate) = (server.approved(&keys).await, Gate::default());
    proxy.nth(2, Seen::is_batch, Fault::After(Action::Hold(gate.clone())));
    server.act(&plan, "apply").await.ok();
    gate.reached().await;

    consul.process.kill();
    gate.release().await;
    waiting(&server, &plan).await;
    consul.restart().await;

    assert_applied(&server, &consul, &plan, &keys).await;
}

#[tokio::test]
async fn the_leader_is_killed_midway() {
    let mut cluster = ConsulCluster::start().await;
    let leader = cluster.leader().await;
    let follower = (leader + 1) % 3;
    let proxy = Proxy::start(&cluster.servers[follower].address()).await;
    let server = Server::start(&proxy.address()).await;
    create_app(&server).await;
    let keys = numbered(600, "new");
    let plan = server.approved(&keys).await;
    let gate = Gate::default();
    proxy.nth(4, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    server.act(&plan, "apply").await.ok();
    gate.reached().await;

    cluster.servers[leader].process.kill();
    gate.release().await;

    assert_applied(&server, &cluster.servers[follower], &plan, &keys).await;
}

/// The `number`th batch commits, and neither its reply nor any later request gets through.
fn cut_off_after_batch(proxy: &Proxy, number: usize) {
    let mut batches = 0;
    proxy.rule(move |seen| {
        if batches == number {
            return Some(Fault::Before(Action::Drop));
        }
        batches += usize::from(seen.is_batch());
        (batches == number).then_some(Fault::After(Action::Drop))
    });
}
