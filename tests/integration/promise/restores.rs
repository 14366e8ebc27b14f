//! One server that is given an older database.

use std::fs;

use serde_json::{Value, json};

use super::{assert_applied, made, paths};
use crate::support::{ADMIN_TOKEN, APP, Action, Api, BATCH, Fault, Gate, Rig, codes, eventually, numbered, owning};

#[tokio::test]
async fn a_database_restored_from_one_apply_earlier_needs_adopt() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    let waiting = rig.approved(&json!({"app/a": "1", "app/b": "2"})).await;
    back_up(&rig);
    let newest = json!({"app/a": "3"});
    rig.applied(&newest).await;

    restore(&mut rig).await;

    assert_eq!(rig.state().await, json!({"app/a": "1"}));
    assert_behind(&rig.apply(&waiting).await, "stale");
    assert_eq!(rig.consul.keys().await, newest);

    rig.put(&format!("{APP}/config"), owning(&newest)).await.ok();
    assert_applied(&rig, &rig.consul, &rig.apply(&rig.plan("app", json!({"adopt": true})).await).await, &newest).await;
    rig.applied(&json!({"app/a": "4"})).await;
}

#[tokio::test]
async fn a_plan_in_the_backup_cannot_adopt_an_apply_that_came_after_it() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/a": "1", "app/b": "2"}))).await.ok();
    let waiting = rig.plan("app", json!({"adopt": true})).await;
    back_up(&rig);
    rig.applied(&json!({"app/a": "3"})).await;

    restore(&mut rig).await;

    assert_behind(&rig.apply(&waiting).await, "stale");
    assert_eq!(codes(&rig.plan("app", json!({})).await), ["state_behind"]);
    assert_eq!(rig.consul.keys().await, json!({"app/a": "3"}));
}

#[tokio::test]
async fn a_forgotten_apply_is_not_repaired_as_drift() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    back_up(&rig);
    rig.applied(&json!({"app/a": "2"})).await;

    restore(&mut rig).await;
    let unattended = json!({"on_drift": "plan", "auto_apply": "always", "required_approvals": 0});
    rig.patch(&format!("{APP}/settings"), unattended).await.ok();

    let repair = async || rig.items(&format!("{APP}/plans")).await.into_iter().find(|plan| plan["origin"] == "drift");
    assert_behind(&rig.settled(&eventually("a plan for the drift", repair).await).await, "stale");
    assert_eq!(rig.consul.keys().await, json!({"app/a": "2"}));
}

#[tokio::test]
async fn an_apply_in_the_backup_learns_from_the_marker_that_it_is_done() {
    let (mut rig, keys) = (Rig::start().await, numbered(2 * BATCH, "new"));
    let (plan, gate) = back_up_after_one_batch(&rig, &keys).await;
    gate.release().await;
    assert_applied(&rig, &rig.consul, &plan, &keys).await;
    let written = rig.consul.entries_under("app/").await;

    restore(&mut rig).await;

    assert_applied(&rig, &rig.consul, &plan, &keys).await;
    assert_eq!(rig.consul.entries_under("app/").await, written);
}

#[tokio::test]
async fn an_apply_in_the_backup_that_another_has_followed_keeps_the_writes_it_knew_of() {
    let mut rig = Rig::start().await;
    let (plan, gate) = back_up_after_one_batch(&rig, &numbered(2 * BATCH, "new")).await;
    gate.release().await;
    rig.settled(&plan).await;
    let newest = json!({"app/a": "1"});
    rig.applied(&newest).await;

    restore(&mut rig).await;

    assert_behind(&rig.settled(&plan).await, "failed");
    assert_eq!(made(&rig, &plan).await, paths(&numbered(BATCH, "new")));
    assert_eq!(rig.state().await, numbered(BATCH, "new"));
    assert_eq!(codes(&rig.plan("app", json!({})).await), ["state_behind"]);
    assert_eq!(rig.consul.keys().await, newest);
}

/// The way that `docs/operations.md` gives.
#[tokio::test]
async fn an_apply_in_the_backup_can_be_canceled_again_before_it_reaches_consul() {
    let mut rig = Rig::start().await;
    let (plan, gate) = back_up_after_one_batch(&rig, &numbered(3 * BATCH, "new")).await;
    rig.act(&plan, "cancel").await.ok();
    gate.release().await;
    let (before, left) = (rig.settled(&plan).await, rig.consul.keys().await);
    assert_ne!(before["progress"]["done"], before["progress"]["total"]);

    rig.proxy.rule(|_| Some(Fault::Before(Action::Drop)));
    restore(&mut rig).await;
    assert_eq!(rig.get(APP).await.ok()["sync_status"], "applying");
    rig.act(&plan, "cancel").await.ok();
    rig.proxy.clear_rules();

    let after = rig.settled(&plan).await;
    assert_eq!((&after["status"], &after["progress"]), (&json!("failed"), &before["progress"]));
    assert_eq!((rig.consul.keys().await, rig.state().await), (left.clone(), left));
}

#[tokio::test]
async fn a_plan_that_is_made_again_takes_no_consent_to_what_it_showed_before() {
    let (mut rig, gate) = (Rig::start().await, Gate::default());
    rig.applied(&json!({"app/a": "1"})).await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/a": "2"}))).await.ok();
    let browser = rig.sign_in(ADMIN_TOKEN).await;
    rig.proxy.nth(1, |_| true, Fault::Before(Action::Hold(gate.clone())));
    let plan = rig.post(&format!("{APP}/plans"), json!({})).await.ok();
    gate.reached().await;
    back_up(&rig);
    gate.release().await;
    let read = rig.settled(&plan).await["revision"].as_str().unwrap().to_owned();
    let page = format!("/plans/{}", plan["id"].as_str().unwrap());
    assert!(browser.page(&page).await.contains(&format!(r#"name="revision" value="{read}""#)));
    rig.consul.put("app/hotfix", "by hand").await;

    restore(&mut rig).await;

    let remade = rig.settled(&plan).await;
    assert_eq!(remade["summary"]["delete"], 1);
    for action in ["approve", "apply"] {
        let route = Api::plan_path(&plan, &format!("/{action}"));
        rig.post(&route, json!({"revision": read})).await.problem(409, "revision_mismatch");
        assert_eq!(browser.post(&page, &[("do", action), ("revision", &read)]).await.status, 409);
        assert_eq!(rig.consul.keys().await["app/hotfix"], "by hand");
        rig.post(&route, json!({"revision": remade["revision"]})).await.ok();
    }
    assert_applied(&rig, &rig.consul, &plan, &json!({"app/a": "2"})).await;
}

fn back_up(rig: &Rig) {
    assert!(rig.server.command().args(["backup", "backup.db"]).output().unwrap().status.success());
}

/// Starts to apply `keys`. The gate holds the second batch.
async fn back_up_after_one_batch(rig: &Rig, keys: &Value) -> (Value, Gate) {
    let (plan, gate) = (rig.approved(keys).await, rig.hold_batch(2));
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    let is_recorded =
        async || (rig.get(&Api::plan_path(&plan, "")).await.ok()["progress"]["done"] == BATCH).then_some(());
    eventually("the progress to be recorded", is_recorded).await;
    back_up(rig);
    (plan, gate)
}

async fn restore(rig: &mut Rig) {
    rig.server.kill();
    let folder = rig.server.process.folder();
    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(folder.join(format!("data/kvplan.db{suffix}")));
    }
    fs::rename(folder.join("backup.db"), folder.join("data/kvplan.db")).unwrap();
    rig.server.restart().await;
}

#[track_caller]
fn assert_behind(plan: &Value, status: &str) {
    assert_eq!((&plan["status"], codes(plan).last()), (&json!(status), Some(&"state_behind")), "{plan}");
}
