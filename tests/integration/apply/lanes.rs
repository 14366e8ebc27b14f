//! Batches that are in flight together.

use serde_json::{Value, json};

use super::{assert_applied, made, paths, waiting};
use crate::support::{APP, Action, Api, BATCH, Fault, Gate, Rig, Seen, codes, eventually, numbered};

/// A lane's operation takes the place of one write.
const LANE_BATCH: usize = BATCH - 1;
const KEYS: usize = 6 * LANE_BATCH;

fn writes(path: &'static str) -> impl Fn(&Seen) -> bool {
    move |seen| seen.written_keys().iter().any(|written| written == path)
}

/// Gives `fault` to the third of the six batches, and waits until the other five have committed around it.
async fn apply_around_a_gap(rig: &Rig, plan: &Value, fault: Fault) -> Value {
    let mut others = numbered(KEYS, "new");
    let gap = &paths(&others)[2 * LANE_BATCH..3 * LANE_BATCH];
    others.as_object_mut().unwrap().retain(|path, _| !gap.contains(path));
    rig.proxy.nth(1, writes("app/k130"), fault);
    rig.act(plan, "apply").await.ok();
    eventually("the other batches", async || (rig.consul.keys().await == others).then_some(())).await;
    others
}

async fn assert_only_the_marker_is_left(rig: &Rig) {
    assert_eq!(rig.consul.entries_under("_kvplan/").await.len(), 1);
}

#[tokio::test]
async fn an_outside_write_stops_its_batch_and_the_others_are_recorded() {
    let rig = Rig::start().await;
    let (plan, gate) = (rig.approved(&numbered(KEYS, "new")).await, Gate::default());
    let others = apply_around_a_gap(&rig, &plan, Fault::Before(Action::Hold(gate.clone()))).await;
    rig.consul.put("app/k130", "hotfix").await;
    gate.release().await;

    let plan = rig.settled(&plan).await;
    assert_eq!((&plan["status"], codes(&plan)), (&json!("failed"), vec!["consul_changed"]));
    assert_eq!((made(&rig, &plan).await, rig.state().await), (paths(&others), others));
    assert_eq!(rig.consul.keys().await["app/k130"], "hotfix");
    assert_only_the_marker_is_left(&rig).await;

    let revert = rig.plan("app", json!({"mode": "revert"})).await;
    assert_eq!(revert["summary"]["delete"], KEYS - LANE_BATCH);
}

#[tokio::test]
async fn after_a_crash_only_the_gap_is_sent_and_its_first_copy_writes_nothing() {
    let mut rig = Rig::start().await;
    let (plan, gate) = (rig.approved(&numbered(KEYS, "new")).await, Gate::default());
    apply_around_a_gap(&rig, &plan, Fault::Before(Action::Hold(gate.clone()))).await;

    rig.server.restart().await;

    assert_applied(&rig, &rig.consul, &plan, &numbered(KEYS, "new")).await;
    assert_eq!(rig.proxy.requests().iter().filter(|seen| seen.is_batch()).count(), 7);
    assert_only_the_marker_is_left(&rig).await;
    // With the keys gone again, only the check of the marker stands between that copy and Consul.
    rig.applied(&json!({})).await;
    gate.release().await;
    assert_eq!(rig.consul.keys().await, json!({}));
}

#[tokio::test]
async fn a_batch_that_lands_between_the_reading_of_the_lanes_and_the_fence_counts() {
    let rig = Rig::start().await;
    let (plan, late, refence) = (rig.approved(&numbered(KEYS, "new")).await, Gate::default(), Gate::default());
    rig.proxy.nth(2, Seen::is_fence, Fault::Before(Action::Hold(refence.clone())));
    rig.proxy.nth(1, writes("app/k130"), Fault::Late(Action::Hold(late.clone())));
    rig.act(&plan, "apply").await.ok();
    refence.reached().await;
    late.release().await;
    refence.release().await;

    assert_applied(&rig, &rig.consul, &plan, &numbered(KEYS, "new")).await;
    assert_eq!(rig.proxy.requests().iter().filter(|seen| seen.is_batch()).count(), 6);
}

#[tokio::test]
async fn an_abandoned_apply_is_settled_with_its_gap() {
    let mut rig = Rig::start().await;
    let (plan, gate) = (rig.approved(&numbered(KEYS, "new")).await, Gate::default());
    let others = apply_around_a_gap(&rig, &plan, Fault::Before(Action::Hold(gate.clone()))).await;
    rig.proxy.rule(|_| Some(Fault::Before(Action::Drop)));
    rig.server.restart().await;
    waiting(&rig, &plan).await;

    rig.act(&plan, "abandon").await.ok();
    rig.proxy.clear_rules();

    eventually("the apply to be settled", async || (rig.state().await == others).then_some(())).await;
    gate.release().await;
    assert_eq!((made(&rig, &plan).await, rig.consul.keys().await), (paths(&others), others));
    assert_only_the_marker_is_left(&rig).await;
}

#[tokio::test]
async fn a_marker_that_vanishes_leaves_no_lanes() {
    let rig = Rig::start().await;
    let (plan, gate) = (rig.approved(&numbered(KEYS, "new")).await, Gate::default());
    let others = apply_around_a_gap(&rig, &plan, Fault::Before(Action::Hold(gate.clone()))).await;
    rig.consul.delete(rig.consul.entries_under("_kvplan/").await.keys().next().unwrap()).await;
    gate.release().await;

    assert_eq!(rig.settled(&plan).await["status"], "failed");
    assert_eq!((rig.consul.keys().await, rig.state().await), (others.clone(), others));
    assert_only_the_marker_is_left(&rig).await;
}

#[tokio::test]
async fn what_depends_on_a_batch_and_every_delete_wait_for_it() {
    let rig = Rig::start().await;
    let resource = |name: &str, more: &str| {
        format!(
            "resource \"consul_key_prefix\" \"{name}\" {{\n  path_prefix = \"{name}/\"\n  {more}\n  \
             subkeys = {{ for n in range(300) : format(\"k%03d\", n) => \"v\" }}\n}}\n"
        )
    };
    let upload = async |file: String| {
        rig.put(&format!("{APP}/config"), json!({"format": "terraform", "files": {"main.tf": file}})).await.ok();
        rig.act(&rig.plan("app", json!({})).await, "approve").await.ok()
    };
    rig.apply(&upload(resource("old", "")).await).await;
    let plan = upload(resource("first", "") + &resource("after", "depends_on = [consul_key_prefix.first]")).await;
    let gates = [("first/k130", Gate::default()), ("after/k130", Gate::default())];
    for (path, gate) in &gates {
        rig.proxy.nth(1, writes(path), Fault::Before(Action::Hold(gate.clone())));
    }
    rig.proxy.take_requests();
    rig.act(&plan, "apply").await.ok();

    // All that need not wait for the held batch is made. The batch that spans two stages has to.
    for ((_, gate), (done, too_early)) in gates.iter().zip([(3 * LANE_BATCH, "after/"), (8 * LANE_BATCH, "old/")]) {
        gate.reached().await;
        let progress = async || rig.get(&Api::plan_path(&plan, "")).await.json["progress"]["done"] == done;
        eventually("the other batches", async || progress().await.then_some(())).await;
        assert!(!rig.proxy.requests().iter().flat_map(Seen::written_keys).any(|path| path.starts_with(too_early)));
        gate.release().await;
    }
    assert_eq!(rig.settled(&plan).await["status"], "applied");
}

#[tokio::test]
async fn fewer_are_in_flight_after_a_429() {
    let rig = Rig::start().await;
    let keys = (0..40 * LANE_BATCH).map(|number| (format!("app/k{number:04}"), "new")).collect();
    let (plan, gate, mut batches) = (rig.approved(&keys).await, Gate::default(), 0);
    let held = gate.clone();
    // The first opens the lanes, and so does the first after the new fence.
    let mut fences = 0;
    rig.proxy.rule(move |seen| {
        fences += usize::from(seen.is_fence());
        batches = if seen.is_fence() { 0 } else { batches + usize::from(seen.is_batch()) };
        match (fences, seen.is_batch() && batches > 1) {
            (1, true) => Some(Fault::Before(Action::Answer(429, String::new()))),
            (2, true) => Some(Fault::Before(Action::Hold(held.clone()))),
            _ => None,
        }
    });
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    let is_slow = async || rig.get(&Api::plan_path(&plan, "")).await.text.contains("slow to answer");
    eventually("the apply to have sent all that it will", async || is_slow().await.then_some(())).await;

    assert_eq!(rig.proxy.requests().iter().filter(|seen| seen.is_batch()).count(), 1 + 8 + 1 + 4);
    gate.release().await;
    assert_applied(&rig, &rig.consul, &plan, &keys).await;
}

#[tokio::test]
async fn an_apply_that_was_begun_in_a_row_is_finished_from_a_marker_of_format_1() {
    let mut rig = Rig::start_in_a_row().await;
    let keys = numbered(4 * BATCH, "new");
    let (plan, gate) = (rig.approved(&keys).await, rig.hold_batch(3));
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.server.kill();
    let (path, stored) = rig.consul.entries_under("_kvplan/").await.pop_first().unwrap();
    let mut marker: serde_json::Map<String, Value> = serde_json::from_slice(&stored.bytes).unwrap();
    marker.retain(|field, _| ["plan", "batch", "serial", "nonce", "lineage"].contains(&&**field));
    rig.consul.put(&path, json!(marker).to_string()).await;

    rig.server.environment.remove("KVPLAN_TXN_MAX_IN_FLIGHT");
    rig.server.restart().await;

    assert_applied(&rig, &rig.consul, &plan, &keys).await;
}
