//! One server that is killed or stopped.

use serde_json::json;

use super::assert_applied;
use crate::support::{APP, Action, BATCH, Fault, Gate, Rig, codes, eventually, numbered, owning};

async fn rig_with_short_leases() -> Rig {
    Rig::start_with(|server| server.env("KVPLAN_LEASE_SECONDS", "2")).await
}

#[tokio::test]
async fn an_apply_is_finished_after_a_crash_at_each_step() {
    let mut rig = rig_with_short_leases().await;
    let mut round = 0;
    for side in [Fault::Before, Fault::After] {
        // The marker's read, the fence, the preflight, and two batches.
        for request in 1..=5 {
            round += 1;
            let keys = numbered(BATCH + 1, &format!("round {round}"));
            let (plan, gate) = (rig.approved(&keys).await, Gate::default());
            rig.proxy.nth(request, |_| true, side(Action::Hold(gate.clone())));
            rig.act(&plan, "apply").await.ok();
            gate.reached().await;

            rig.server.restart().await;

            assert_applied(&rig, &rig.consul, &plan, &keys).await;
            let finished = rig.consul.entries_under("").await;
            gate.release().await;
            assert_eq!(rig.consul.entries_under("").await, finished, "the dead server's request wrote");
        }
    }
}

#[tokio::test]
async fn an_interrupted_plan_runs_again_and_an_approval_is_kept() {
    let mut rig = rig_with_short_leases().await;
    let (keys, gate) = (json!({"app/a": "1"}), Gate::default());
    rig.put(&format!("{APP}/config"), owning(&keys)).await.ok();
    rig.proxy.nth(1, |_| true, Fault::Before(Action::Hold(gate.clone())));
    let plan = rig.post(&format!("{APP}/plans"), json!({})).await.with_status(202);
    gate.reached().await;

    rig.server.restart().await;
    let plan = rig.act(&rig.settled(&plan).await, "approve").await.ok();
    rig.server.restart().await;

    assert_applied(&rig, &rig.consul, &rig.apply(&plan).await, &keys).await;
}

#[tokio::test]
async fn a_job_that_keeps_killing_its_server_is_given_up() {
    let mut rig = rig_with_short_leases().await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/a": "1"}))).await.ok();
    rig.proxy.rule(|_| Some(Fault::Before(Action::Hold(Gate::default()))));
    let plan = rig.post(&format!("{APP}/plans"), json!({})).await.ok();
    for _ in 0..5 {
        rig.proxy.request(|_| true).await;
        rig.server.kill();
        rig.proxy.take_requests();
        rig.server.restart().await;
    }

    let plan = rig.settled(&plan).await;
    assert_eq!((&plan["status"], codes(&plan)), (&json!("errored"), vec!["interrupted"]));
}

#[tokio::test]
async fn a_graceful_shutdown_hands_an_apply_back_without_waiting_for_its_lease() {
    let mut rig = Rig::start_with(|server| server.env("KVPLAN_LEASE_SECONDS", "3600")).await;
    let keys = numbered(200, "new");
    let (plan, gate) = (rig.approved(&keys).await, rig.hold_batch(2));
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;

    assert!(rig.server.terminate().await.success());
    rig.server.restart().await;

    assert_applied(&rig, &rig.consul, &plan, &keys).await;
}

#[tokio::test]
async fn a_deleted_workspace_leaves_its_keys_and_loses_its_marker() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    assert_eq!(rig.delete(APP).await.status, 409);
    rig.proxy.rule(|_| Some(Fault::Before(Action::Drop)));

    rig.delete(&format!("{APP}?forget=true")).await.ok();
    rig.proxy.clear_rules();

    eventually("the marker to go", async || rig.consul.entries_under("_kvplan/").await.is_empty().then_some(())).await;
    assert_eq!(rig.consul.keys().await, json!({"app/a": "1"}));
}
