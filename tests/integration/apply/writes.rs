//! What an apply sends when nothing fails, and what it does about other writers.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{assert_applied, made, paths};
use crate::support::{APP, BATCH, Rig, Seen, codes, numbered, owning};

#[tokio::test]
async fn a_key_changed_after_the_plan_makes_it_stale() {
    let rig = Rig::start().await;
    rig.applied(&numbered(200, "old")).await;
    let plan = rig.approved(&numbered(200, "new")).await;
    rig.consul.put("app/k199", "hotfix").await;
    let before = rig.consul.entries().await;

    let plan = rig.apply(&plan).await;

    assert_eq!((&plan["status"], codes(&plan)), (&json!("stale"), vec!["consul_changed"]));
    assert!(plan["diagnostics"][0].to_string().contains("app/k199"), "{plan}");
    assert_eq!(rig.consul.entries().await, before);
    assert_eq!(rig.state().await, numbered(200, "old"));
}

#[tokio::test]
async fn a_key_that_the_plan_did_not_list_is_never_sent() {
    let rig = Rig::start().await;
    let mut keys = numbered(300, "old");
    rig.applied(&keys).await;
    keys["app/k007"] = json!("new");
    let plan = rig.approved(&keys).await;
    rig.consul.put("app/k008", "hotfix").await;
    rig.consul.put("app/stray", "kept").await;
    rig.proxy.take_requests();

    assert_eq!(rig.apply(&plan).await["status"], "applied");

    let mut sent: Vec<String> = rig.proxy.requests().iter().flat_map(Seen::written_keys).collect();
    sent.retain(|path| !path.starts_with("_kvplan/"));
    assert_eq!(sent, ["app/k007"]);
    assert!(rig.proxy.requests().iter().all(|seen| seen.method == "GET" || seen.target.starts_with("/v1/txn")));
    (keys["app/k008"], keys["app/stray"]) = (json!("hotfix"), json!("kept"));
    assert_eq!(rig.consul.keys().await, keys);
}

#[tokio::test]
async fn a_key_rewritten_with_what_it_held_is_no_obstacle() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    let plan = rig.approved(&json!({"app/a": "2"})).await;
    rig.consul.put("app/a", "for a moment").await;
    rig.consul.put("app/a", "1").await;

    assert_applied(&rig, &rig.consul, &rig.apply(&plan).await, &json!({"app/a": "2"})).await;
}

#[tokio::test]
async fn up_to_63_changes_are_one_transaction() {
    let rig = Rig::start().await;
    for (count, value, transactions) in [(BATCH, "first", 1), (BATCH + 1, "second", 2)] {
        rig.proxy.take_requests();
        let plan = rig.applied(&numbered(count, value)).await;
        assert_eq!(plan["atomic"], transactions == 1);
        assert_eq!(rig.proxy.requests().iter().filter(|seen| seen.is_batch()).count(), transactions);
    }
}

#[tokio::test]
async fn large_values_fill_batches_by_their_bytes() {
    let rig = Rig::start().await;
    let keys = numbered(7, &"x".repeat(150_000));
    let plan = rig.applied(&keys).await;
    assert_eq!(plan["atomic"], false);
    assert_applied(&rig, &rig.consul, &plan, &keys).await;
}

#[tokio::test]
async fn deletes_come_after_the_writes() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1", "app/z": "1"})).await;
    rig.proxy.take_requests();
    rig.applied(&json!({"app/m": "1"})).await;
    assert_eq!(rig.proxy.request(Seen::is_batch).await.written_keys()[1], "app/m");
}

#[tokio::test]
async fn a_router_comes_and_goes_in_one_transaction_with_its_password_check() {
    let rig = Rig::start().await;
    let routers = |count: usize| -> Value {
        let fields = ["entrypoints/0", "middlewares/0", "rule", "service", "tls"];
        (0..count).flat_map(|number| fields.map(|field| (format!("app/routers/r{number:02}/{field}"), "v"))).collect()
    };
    for count in [40, 1] {
        rig.proxy.take_requests();
        rig.applied(&routers(count)).await;
        let batches: Vec<Seen> = rig.proxy.requests().into_iter().filter(Seen::is_batch).collect();
        assert_eq!(batches.len(), 4);
        for keys in batches.iter().map(Seen::written_keys) {
            for router in keys.iter().filter_map(|path| path.get(.."app/routers/r00/".len())) {
                let written = keys.iter().filter(|path| path.starts_with(router)).count();
                assert!(written == 5 || router.starts_with("_kvplan/"), "{router} is parted in {keys:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_folder_of_63_writes_is_one_transaction_although_no_lane_has_room_for_it() {
    let rig = Rig::start().await;
    let keys: Value = (0..4 * BATCH).map(|number| (format!("app/{}/{number}", number % 4), "v")).collect();
    rig.applied(&keys).await;
    for keys in rig.proxy.requests().iter().filter(|seen| seen.is_batch()).map(Seen::written_keys) {
        let folder = &keys[1][.."app/0/".len()];
        assert_eq!(keys.iter().filter(|path| path.starts_with(folder)).count(), BATCH, "{keys:?}");
    }
}

#[tokio::test]
async fn of_rival_applies_exactly_one_wins() {
    let rig = Rig::start().await;
    let file = "variable \"who\" {}\nresource \"consul_key_prefix\" \"app\" {\n  path_prefix = \"app/\"\n  \
                subkeys = { for n in range(100) : format(\"k%03d\", n) => var.who }\n}\n";
    rig.put(&format!("{APP}/config"), json!({"format": "terraform", "files": {"main.tf": file}})).await.ok();
    let mut rivals = Vec::new();
    for who in 0..8 {
        let plan = rig.plan("app", json!({"variables": {"who": who.to_string()}})).await;
        rivals.push(rig.act(&plan, "approve").await.ok());
    }

    let replies = join_all(rivals.iter().map(|plan| rig.act(plan, "apply"))).await;

    let (won, lost): (Vec<_>, Vec<_>) = replies.into_iter().enumerate().partition(|(_, reply)| reply.status < 300);
    let [(winner, _)] = won[..] else { panic!("{} applies started", won.len()) };
    assert_applied(&rig, &rig.consul, &rivals[winner], &numbered(100, &winner.to_string())).await;
    for (loser, reply) in lost {
        assert!(matches!(reply.with_status(409)["code"].as_str(), Some("workspace_locked" | "plan_stale")));
        assert_eq!(rig.settled(&rivals[loser]).await["status"], "stale");
    }
}

#[tokio::test]
async fn of_two_workspaces_that_planned_one_prefix_only_the_first_applies() {
    let rig = Rig::start().await;
    rig.workspace("other", owning(&json!({"app/b": "theirs"}))).await;
    let theirs = rig.act(&rig.plan("other", json!({})).await, "approve").await.ok();
    rig.applied(&json!({"app/a": "ours"})).await;

    rig.act(&theirs, "apply").await.problem(409, "ownership_conflict");

    assert_eq!(rig.settled(&theirs).await["status"], "approved");
    assert_eq!(rig.consul.keys().await, json!({"app/a": "ours"}));
}

#[tokio::test]
async fn an_outside_write_midway_is_not_overwritten() {
    let rig = Rig::start_in_a_row().await;
    rig.applied(&numbered(200, "old")).await;
    let plan = rig.approved(&numbered(200, "new")).await;
    let gate = rig.hold_batch(2);
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.consul.put("app/k100", "hotfix").await;
    gate.release().await;

    let plan = rig.settled(&plan).await;
    assert_eq!((&plan["status"], codes(&plan)), (&json!("failed"), vec!["consul_changed"]));
    assert_eq!(made(&rig, &plan).await, paths(&numbered(BATCH, "")));
    let mut expected = numbered(200, "old");
    paths(&numbered(BATCH, "")).iter().for_each(|path| expected[path] = json!("new"));
    assert_eq!(rig.state().await, expected);
    expected["app/k100"] = json!("hotfix");
    assert_eq!(rig.consul.keys().await, expected);

    let rest = rig.plan("app", json!({})).await;
    assert_eq!((&rest["summary"]["update"], &rest["summary"]["drift"]), (&json!(200 - BATCH), &json!(1)));
    assert_applied(&rig, &rig.consul, &rig.apply(&rest).await, &numbered(200, "new")).await;
}

#[tokio::test]
async fn an_outside_write_midway_is_not_deleted() {
    let rig = Rig::start_in_a_row().await;
    rig.applied(&numbered(200, "old")).await;
    let plan = rig.approved(&json!({})).await;
    let gate = rig.hold_batch(2);
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.consul.put("app/k100", "hotfix").await;
    gate.release().await;

    assert_eq!(rig.settled(&plan).await["status"], "failed");
    let live = rig.consul.keys().await;
    assert_eq!((&live["app/k100"], paths(&live).len()), (&json!("hotfix"), 200 - BATCH));
    assert_eq!(paths(&rig.state().await), paths(&live));
}

#[tokio::test]
async fn a_conflict_in_the_first_batch_leaves_the_plan_stale() {
    let rig = Rig::start().await;
    let plan = rig.approved(&numbered(100, "new")).await;
    let gate = rig.hold_batch(1);
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.consul.put("app/k001", "theirs").await;
    gate.release().await;

    assert_eq!(rig.settled(&plan).await["status"], "stale");
    assert_eq!((rig.consul.keys().await, rig.state().await), (json!({"app/k001": "theirs"}), json!({})));
}

#[tokio::test]
async fn a_key_to_delete_that_has_gained_a_lock_stays() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    rig.consul.put("app/leader", "").await;
    let plan = rig.approved(&json!({"app/a": "1"})).await;
    rig.consul.lock("app/leader").await;

    assert_eq!(rig.apply(&plan).await["status"], "stale");
    assert_eq!(paths(&rig.consul.keys().await), ["app/a", "app/leader"]);
}
