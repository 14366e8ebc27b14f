//! One server that is given an older database.

use std::fs;

use serde_json::{Value, json};

use super::{assert_applied, made, paths};
use crate::support::{
    ADMIN_TOKEN, APP, Action, Api, BATCH, Fault, Gate, Postgres, Rig, Server, codes, eventually, numbered, owning,
};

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
    rig.patch(&format!("{APP}/settings"), unattended()).await.ok();

    assert_behind(&plan_for_drift(&rig).await, "stale");
    assert_eq!(rig.get(APP).await.ok()["sync_status"], "failing");
    assert_eq!(rig.consul.keys().await, json!({"app/a": "2"}));
}

#[tokio::test]
async fn an_apply_in_the_backup_learns_from_the_marker_that_it_is_done() {
    let (mut rig, keys) = (Rig::start().await, numbered(2 * BATCH, "new"));
    let (plan, gate) = hold_after_one_batch(&rig, &keys).await;
    back_up(&rig);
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
    let (plan, gate) = hold_after_one_batch(&rig, &numbered(2 * BATCH, "new")).await;
    back_up(&rig);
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

#[tokio::test]
async fn a_loaded_dump_keeps_an_apply_that_was_canceled_from_going_on() {
    let postgres = Postgres::start().await;
    let url = postgres.create_database().await;
    let mut rig = Rig::start_with(|server| {
        server.on_postgres(&url).env("KVPLAN_LEASE_SECONDS", "3").env("KVPLAN_TXN_MAX_IN_FLIGHT", "1")
    })
    .await;
    let (plan, gate) = hold_after_one_batch(&rig, &numbered(3 * BATCH, "new")).await;
    postgres.back_up(&url).await;
    rig.act(&plan, "cancel").await.ok();
    gate.release().await;
    let (before, left) = (rig.settled(&plan).await, rig.consul.keys().await);
    assert_ne!(before["progress"]["done"], before["progress"]["total"]);

    rig.server.kill();
    postgres.restore(&url).await;
    rig.server.restart().await;

    let after = rig.settled(&plan).await;
    assert_eq!((&after["status"], &after["progress"]), (&json!("failed"), &before["progress"]));
    assert_eq!((rig.consul.keys().await, rig.state().await), (left.clone(), left));
}

#[tokio::test]
async fn after_restore_ends_every_plan_and_says_which_may_have_written() {
    let (mut rig, keys) = (Rig::start().await, json!({"app/a": "1"}));
    let (applying, open) = (rig.approved(&keys).await, rig.plan("app", json!({})).await);
    let gates = [Gate::default(), Gate::default()];
    rig.proxy.nth(1, |_| true, Fault::Before(Action::Hold(gates[0].clone())));
    rig.act(&applying, "apply").await.ok();
    gates[0].reached().await;
    rig.proxy.nth(1, |_| true, Fault::Before(Action::Hold(gates[1].clone())));
    let planning = rig.post(&format!("{APP}/plans"), json!({})).await.ok();
    gates[1].reached().await;
    back_up(&rig);
    gates[0].release().await;
    assert_applied(&rig, &rig.consul, &applying, &keys).await;

    restore_and_hold(&mut rig).await;

    assert_eq!(rig.settled(&open).await["status"], "stale");
    assert_eq!(rig.settled(&planning).await["status"], "canceled");
    assert_behind(&rig.settled(&applying).await, "canceled");
    let shown = kvplan(&rig, &["show", applying["id"].as_str().unwrap()]);
    assert!(shown.ends_with("with 0 of 1 writes on record.\n"), "{shown}");
}

#[tokio::test]
async fn a_backup_that_has_forgotten_a_lock_costs_no_hotfix() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    rig.patch(&format!("{APP}/settings"), unattended()).await.ok();
    back_up(&rig);
    rig.put(&format!("{APP}/lock"), json!({"reason": "An incident"})).await.ok();
    rig.consul.put("app/a", "hotfix").await;

    put_backup_in_place(&mut rig);
    rig.server.restart().await;

    let repair = plan_for_drift(&rig).await;
    assert_eq!(repair["status"], "approved");
    let refusal = rig.act(&repair, "apply").await.problem(409, "workspace_locked");
    assert!(refusal["detail"].as_str().unwrap().contains("The database was restored"), "{refusal}");
    assert_eq!(rig.consul.keys().await, json!({"app/a": "hotfix"}));
    rig.delete(&format!("{APP}/lock")).await.ok();
    assert_applied(&rig, &rig.consul, &rig.apply(&repair).await, &json!({"app/a": "1"})).await;
}

#[tokio::test]
async fn a_glob_ends_the_locks_of_a_restore_and_no_restart_brings_them_back() {
    let mut rig = Rig::start().await;
    for name in ["dev-a", "dev-b", "dev-held", "prod"] {
        rig.post("/v1/workspaces", json!({"name": name})).await.ok();
    }
    rig.put("/v1/workspaces/dev-held/lock", json!({"reason": "An incident"})).await.ok();
    back_up(&rig);
    rig.server.restart().await;
    assert_eq!(locked_workspaces(&rig).await, ["dev-held"], "a backup leaves the original unmarked");
    put_backup_in_place(&mut rig);
    rig.server.restart().await;
    assert_eq!(locked_workspaces(&rig).await.len(), 5);

    let said = kvplan(&rig, &["workspace", "unlock", "dev-*", "app"]);
    assert!(said.contains("dev-held stays locked by admin"), "{said}");
    rig.server.restart().await;
    assert_eq!(locked_workspaces(&rig).await, ["dev-held", "prod"]);
    assert!(kvplan(&rig, &["workspace", "unlock", "test-*"]).contains("no workspace matches"));
}

#[tokio::test]
async fn each_load_of_a_dump_is_a_restore_and_a_failover_is_none() {
    let mut postgres = Postgres::start().await;
    let url = postgres.create_database().await;
    let mut rig = Rig::start_with(|server| server.on_postgres(&url)).await;
    let mut replica = Server::configure(&rig.consul.address()).on_postgres(&url);
    for _ in 0..2 {
        postgres.back_up(&url).await;
        rig.server.kill();
        replica.kill();
        postgres.restore(&url).await;
        tokio::join!(rig.server.restart(), replica.restart());
        assert_eq!(locked_workspaces(&rig).await, ["app"]);
        rig.delete(&format!("{APP}/lock")).await.ok();
    }
    assert_eq!((rig.server.process.log() + &replica.process.log()).matches("was restored").count(), 2);

    rig.server.kill();
    replica.kill();
    postgres.rewrite_tables(&url).await;
    postgres.fail_over().await;
    rig.server.restart().await;
    assert!(locked_workspaces(&rig).await.is_empty());
}

#[tokio::test]
async fn after_restore_refuses_a_database_that_is_in_use_or_missing() {
    let rig = Rig::start().await;
    for (folder, words) in [("data", "another kvplan server"), ("elsewhere", "there is no database")] {
        let output = rig.server.command().args(["after-restore", "--data-dir", folder]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
    assert_eq!(rig.get(APP).await.ok()["lock"]["locked"], false);
}

// The proxy must go on while this thread waits for a command.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_destroy_can_adopt_too() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    back_up(&rig);
    rig.applied(&json!({"app/a": "2"})).await;
    restore(&mut rig).await;

    let refused = kvplan(&rig, &["destroy", "-w", "app", "--auto-approve"]);
    assert!(refused.contains("(--adopt)") && refused.contains("is stale, with 0 of 1"), "{refused}");
    kvplan(&rig, &["destroy", "-w", "app", "--auto-approve", "--adopt"]);

    assert_eq!(rig.consul.keys().await, json!({}));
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
    let refusal = kvplan(&rig, &["approve", plan["id"].as_str().unwrap(), "--revision", &read]);
    assert!(refusal.contains("not at that revision"), "{refusal}");
    for action in ["approve", "apply"] {
        let route = Api::plan_path(&plan, &format!("/{action}"));
        rig.post(&route, json!({"revision": read})).await.problem(409, "revision_mismatch");
        assert_eq!(browser.post(&page, &[("do", action), ("revision", &read)]).await.status, 409);
        assert_eq!(rig.consul.keys().await["app/hotfix"], "by hand");
        rig.post(&route, json!({"revision": remade["revision"]})).await.ok();
    }
    assert_applied(&rig, &rig.consul, &plan, &json!({"app/a": "2"})).await;
}

fn unattended() -> Value {
    json!({"on_drift": "plan", "auto_apply": "always", "required_approvals": 0})
}

async fn plan_for_drift(api: &Api) -> Value {
    let find = async || api.items(&format!("{APP}/plans")).await.into_iter().find(|plan| plan["origin"] == "drift");
    api.settled(&eventually("a plan for the drift", find).await).await
}

/// All that the command prints.
fn kvplan(rig: &Rig, arguments: &[&str]) -> String {
    let output = rig.server.command().args(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn back_up(rig: &Rig) {
    assert!(kvplan(rig, &["backup", "backup.db"]).starts_with("Wrote"));
}

/// Starts to apply `keys`. The gate holds the second batch.
async fn hold_after_one_batch(rig: &Rig, keys: &Value) -> (Value, Gate) {
    let (plan, gate) = (rig.approved(keys).await, rig.hold_batch(2));
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    let is_recorded =
        async || (rig.get(&Api::plan_path(&plan, "")).await.ok()["progress"]["done"] == BATCH).then_some(());
    eventually("the progress to be recorded", is_recorded).await;
    (plan, gate)
}

/// From a copy that no server can tell from the original, and without `after-restore`.
async fn restore(rig: &mut Rig) {
    rig.server.unmark_backup("backup.db");
    put_backup_in_place(rig);
    rig.server.restart().await;
}

async fn restore_and_hold(rig: &mut Rig) {
    rig.server.unmark_backup("backup.db");
    put_backup_in_place(rig);
    let said = kvplan(rig, &["after-restore"]);
    assert!(said.starts_with("Locked every workspace, 1 in all"), "{said}");
    rig.server.restart().await;
}

async fn locked_workspaces(api: &Api) -> Vec<Value> {
    let all = api.items("/v1/workspaces").await.into_iter();
    all.filter(|workspace| workspace["lock"]["locked"] == true).map(|workspace| workspace["name"].clone()).collect()
}

fn put_backup_in_place(rig: &mut Rig) {
    rig.server.kill();
    let folder = rig.server.process.folder();
    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(folder.join(format!("data/kvplan.db{suffix}")));
    }
    fs::rename(folder.join("backup.db"), folder.join("data/kvplan.db")).unwrap();
}

#[track_caller]
fn assert_behind(plan: &Value, status: &str) {
    assert_eq!((&plan["status"], codes(plan)), (&json!(status), vec!["state_behind"]), "{plan}");
}
