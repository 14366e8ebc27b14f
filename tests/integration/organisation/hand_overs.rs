//! Keys go from one workspace to another without being deleted.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Site, each};
use crate::support::{ADMIN_TOKEN, Api, assert_holds, codes, eventually};

on_both_databases!(
    a_push_hands_keys_over_and_writes_only_what_changes,
    the_move_waits_for_both_sides,
    secrecy_overrides_and_history_go_along,
    nothing_is_deleted_while_the_taker_cannot_be_planned,
    a_folder_leaves_a_prefix_once_that_ignores_it,
    a_rollout_swaps_and_splits_across_its_stages,
    a_crash_leaves_the_move_whole,
    the_taker_decides_what_is_secret_and_its_revert_moves_nothing_back,
    nobody_waits_for_a_taker_whose_team_may_not_have_the_keys,
);

const UNATTENDED: &str = r#"{"required_approvals": 0, "auto_apply": "always"}"#;

/// Terraform's text for these prefixes, each with its keys.
fn declaring(prefixes: Value) -> String {
    let resource = |(prefix, keys): (&String, &Value)| {
        let name = prefix.replace('/', "_");
        format!("resource \"consul_key_prefix\" \"{name}\" {{\n path_prefix = \"{prefix}\"\n subkeys = {keys}\n}}\n")
    };
    prefixes.as_object().unwrap().iter().map(resource).collect()
}

fn db(port: u32) -> Value {
    json!({"host": "db.internal", "password": "hunter22", "port": port})
}

impl Site {
    /// `a` has applied `a/` and `db/`, and `b` has applied `b/`. Both follow git, and then get these settings.
    async fn with_two_followers(&self, settings: &str) {
        self.commit(json!({"a/": {"k": 1}, "db/": db(1)}), json!({"b/": {"k": 1}}));
        for name in ["a", "b"] {
            let source = json!({"repository": "infra", "format": "terraform", "root": name});
            self.create(name, json!({"source": source})).await;
            self.post(&format!("/v1/workspaces/{name}/sync?wait=60"), json!({})).await.ok();
            assert_eq!(self.apply(&self.latest(name).await).await["status"], "applied");
            self.set(name, serde_json::from_str(settings).unwrap()).await;
        }
    }

    fn commit(&self, a: Value, b: Value) {
        self.repository.commit("Change", &[("a/main.tf", &declaring(a)), ("b/main.tf", &declaring(b))]);
    }

    async fn sync(&self) {
        self.post("/v1/repositories/infra/sync?wait=60", json!({})).await.ok();
    }

    /// Pushes a commit in which `db/` is `b`'s.
    async fn push_the_move(&self, port: u32) {
        self.commit(json!({"a/": {"k": 1}}), json!({"b/": {"k": 1}, "db/": db(port)}));
        self.sync().await;
    }

    async fn set(&self, name: &str, settings: Value) {
        self.patch(&format!("/v1/workspaces/{name}/settings"), settings).await.ok();
    }

    async fn latest(&self, name: &str) -> Value {
        let plans = self.items(&format!("/v1/workspaces/{name}/plans")).await;
        self.settled(plans.iter().find(|plan| plan["mode"] == "normal").unwrap()).await
    }

    async fn until_in_sync(&self, names: &[&str]) {
        for name in names {
            let status = async || self.get(&format!("/v1/workspaces/{name}")).await.ok()["sync_status"].clone();
            eventually(&format!("{name} to be in sync"), async || (status().await == "in_sync").then_some(())).await;
        }
    }

    /// The paths in the workspace's state, with spaces between.
    async fn paths(&self, name: &str) -> String {
        let keys = self.items(&format!("/v1/workspaces/{name}/state/keys")).await;
        Vec::from_iter(keys.iter().map(|key| key["path"].as_str().unwrap())).join(" ")
    }

    async fn assert_db_is_in(&self, name: &str) {
        let expected = |own: &str| format!("{own}/k{}", if own == name { " db/host db/password db/port" } else { "" });
        assert_eq!([self.paths("a").await, self.paths("b").await], ["a", "b"].map(expected));
        assert_eq!(self.consul.entries_under("db/").await.len(), 3);
    }
}

async fn a_push_hands_keys_over_and_writes_only_what_changes(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    let before = site.consul.entries_under("db/").await;
    let then = Timestamp::now();
    site.push_the_move(2).await;
    site.until_in_sync(&["a", "b"]).await;
    site.assert_db_is_in("b").await;
    let after = site.consul.entries_under("db/").await;
    assert_eq!((&after["db/host"], &after["db/password"]), (&before["db/host"], &before["db/password"]));
    assert_eq!(site.consul.keys().await["db/port"], "2");

    let (giving, taking) = (site.latest("a").await, site.latest("b").await);
    assert_eq!(each(&site.changes(&giving).await, "/action"), json!(["move", "move", "move"]));
    assert_eq!(each(&site.changes(&taking).await, "/action"), json!(["move", "move", "update"]));
    assert_eq!(giving["hand_overs"], json!([{"from": "a", "to": "b", "keys": 3, "moved": true}]));
    assert_eq!(giving["hand_overs"], taking["hand_overs"]);
    let show = |plan: &Value| site.run(&format!("show {}", plan["id"].as_str().unwrap()));
    assert_holds(
        show(&giving),
        &["> db/host  (moved, nothing is written; handed over to workspace b)", "hands 3 keys over to b"],
    );
    assert_holds(show(&taking), &["~ db/port  (updated; handed over from workspace a)"]);
    let page = site.sign_in(ADMIN_TOKEN).await.page(&Api::plan_path(&taking, "")["/v1".len()..]).await;
    assert_holds(page, &["takes 3 keys over from a", "handed over from a"]);
    assert_eq!(site.audited("plan.hand_over").await.len(), 2);
    assert_eq!(site.items(&format!("/v1/workspaces/a/state/keys?at={then}")).await.len(), 4);

    // A revert puts the value back, and leaves the keys where they are. The old commit hands them back.
    site.apply(&site.plan("b", json!({"mode": "revert"})).await).await;
    assert_eq!(site.consul.keys().await["db/port"], "1");
    site.assert_db_is_in("b").await;
    site.set("b", json!({"auto_apply": "always"})).await;
    site.commit(json!({"a/": {"k": 1}, "db/": db(1)}), json!({"b/": {"k": 1}}));
    site.sync().await;
    site.until_in_sync(&["a", "b"]).await;
    site.assert_db_is_in("a").await;
    assert_eq!(site.consul.entries_under("db/").await["db/host"], before["db/host"]);
    let history = site.items_in_pages_of(1, "/v1/workspaces/a/history?path=db/port").await;
    assert_eq!(each(&history, "/action"), json!(["move", "update", "update", "create"]));
}

async fn the_move_waits_for_both_sides(site: Site) {
    site.with_two_followers("{}").await;
    site.push_the_move(2).await;
    let (giving, taking) = (site.latest("a").await, site.latest("b").await);
    let of_a = site.person("ann", &[("admin", "a")]).await;
    let of_b = site.person("bob", &[("admin", "b")]).await;
    let refusal = async || of_a.act(&giving, "apply").await.problem(409, "hand_over_not_ready");

    let approved = of_a.act(&giving, "approve").await.ok();
    assert_eq!(
        (&approved["blockers"][0]["kind"], &approved["blockers"][0]["plan"]),
        (&json!("hand_over"), &taking["id"])
    );
    assert_holds(refusal().await, &["needs approval too"]);
    // Where no approval is required, someone of that workspace must still have agreed.
    site.set("b", json!({"required_approvals": 0})).await;
    assert_holds(refusal().await, &["nobody has approved"]);
    of_b.act(&taking, "approve").await.ok();
    of_b.put("/v1/workspaces/b/lock", json!({"reason": "Release"})).await.ok();
    assert_holds(refusal().await, &["is locked"]);
    of_b.delete("/v1/workspaces/b/lock").await.ok();
    site.run("freeze b --until 2h -m Sale");
    assert_holds(refusal().await, &["is frozen"]);
    site.run("unfreeze b");
    // A policy that guards the keys in `a` has its say before they leave.
    let guard = json!({"workspaces": ["a"], "approvals": [{"paths": "db/**", "group": "dba"}]});
    site.put("/v1/policies/databases", guard).await.ok();
    assert_holds(of_a.act(&giving, "apply").await.text, &["dba"]);
    assert_holds(of_b.act(&taking, "apply").await.problem(409, "hand_over_not_ready"), &["needs approval too"]);
    site.delete("/v1/policies/databases").await.ok();
    of_b.act(&taking, "reject").await.ok();
    assert_holds(refusal().await, &["has no open plan"]);
    site.assert_db_is_in("a").await;

    let taking = of_b.act(&of_b.plan("b", json!({})).await, "approve").await.ok();
    assert_eq!(of_a.apply(&approved).await["status"], "applied");
    site.assert_db_is_in("b").await;
    // The value waits for its own apply, and a new plan will do as well.
    assert_eq!(site.consul.keys().await["db/port"], "1");
    of_b.act(&taking, "cancel").await.ok();
    of_b.converge("b").await;
    assert_eq!(site.consul.keys().await["db/port"], "2");
    site.until_in_sync(&["a", "b"]).await;
}

async fn secrecy_overrides_and_history_go_along(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    site.set("a", json!({"sensitive": ["db/password"]})).await;
    site.plan("a", json!({"set": {"db/host": "standby"}, "comment": "Failover"})).await;
    let until = Timestamp::now() + Duration::from_secs(12);
    site.plan("a", json!({"set": {"db/port": "9"}, "until": until})).await;
    site.push_the_move(1).await;
    site.until_in_sync(&["a", "b"]).await;
    site.assert_db_is_in("b").await;
    assert!(site.items("/v1/workspaces/a/overrides").await.is_empty());
    site.delete("/v1/workspaces/a?forget=true").await.ok();

    let history = site.items("/v1/workspaces/b/history?path=db/host").await;
    assert_eq!(each(&history, "/action"), json!(["move", "update", "create"]));
    site.delete("/v1/workspaces/a?purge=true").await.ok();
    eventually("the release", async || (site.consul.keys().await["db/port"] == "1").then_some(())).await;
    let one_is_left = async || Some(site.items("/v1/workspaces/b/overrides").await).filter(|all| all.len() == 1);
    let held = &eventually("one override to be left", one_is_left).await[0];
    assert_eq!((&held["held"]["value"], &held["comment"]), (&json!("standby"), &json!("Failover")));

    let mut keys = db(1);
    keys["password"] = json!("hunter33");
    site.commit(json!({}), json!({"b/": {"k": 1}, "db/": keys}));
    site.sync().await;
    site.until_in_sync(&["b"]).await;
    assert_eq!(
        (&site.consul.keys().await["db/password"], &site.consul.keys().await["db/host"]),
        (&json!("hunter33"), &json!("standby"))
    );
    let mut paths = Vec::from(
        ["workspaces/b/state/keys", "workspaces/b/history?path=db/password", "changes"]
            .map(|path| format!("/v1/{path}")),
    );
    paths.extend(site.items("/v1/workspaces/b/plans").await.iter().map(|plan| Api::plan_path(plan, "/changes")));
    for path in paths {
        assert!(!site.get(&path).await.ok().to_string().contains("hunter"), "{path}");
    }
}

async fn nothing_is_deleted_while_the_taker_cannot_be_planned(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    let moved = declaring(json!({"b/": {"k": 1}, "db/": db(1)}));
    let push_to_b = async |text: &str| {
        site.repository.commit("Change", &[("a/main.tf", &declaring(json!({"a/": {"k": 1}}))), ("b/main.tf", text)]);
        site.sync().await;
    };
    push_to_b(&format!("{moved} resource {{")).await;
    let plan = site.latest("a").await;
    assert_eq!((&plan["status"], codes(&plan)[0]), (&json!("approved"), "hand_over_unsure"));

    site.set("b", json!({"allowed_prefixes": ["b/"]})).await;
    push_to_b(&moved).await;
    assert_eq!(codes(&site.latest("b").await)[0], "path_not_allowed");
    // A plan that someone asks for in its place does not delete either.
    site.act(&plan, "cancel").await.ok();
    let asked = site.plan("a", json!({})).await;
    assert_eq!((&asked["summary"]["move"], &asked["blockers"][0]["kind"]), (&json!(3), &json!("hand_over")));
    site.assert_db_is_in("a").await;

    // Nor does the plan that follows when the taker is gone.
    site.delete("/v1/workspaces/b?forget=true").await.ok();
    let deletes = async || Some(site.latest("a").await).filter(|plan| plan["summary"]["delete"] == 3);
    assert_eq!(codes(&eventually("a new plan", deletes).await)[0], "hand_over_unsure");
    site.commit(json!({"a/": {"k": 2}}), json!({"b/": {"k": 1}, "db/": db(1)}));
    site.sync().await;
    let after_a_push = site.latest("a").await;
    assert_eq!((&after_a_push["summary"]["update"], codes(&after_a_push)[0]), (&json!(1), "hand_over_unsure"));

    let mut settings: Value = serde_json::from_str(UNATTENDED).unwrap();
    settings["source"] = json!({"repository": "infra", "format": "terraform", "root": "b"});
    site.create("b", settings).await;
    site.until_in_sync(&["a", "b"]).await;
    site.assert_db_is_in("b").await;
    assert_eq!(each(&site.items("/v1/changes?prefix=db/").await, "/action"), json!(["create", "create", "create"]));
}

async fn a_folder_leaves_a_prefix_once_that_ignores_it(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    site.commit(json!({"a/": {"k": 1, "cache/size": 5}, "db/": db(1)}), json!({"b/": {"k": 1}}));
    site.sync().await;
    site.until_in_sync(&["a"]).await;
    let before = site.consul.entries_under("a/cache/").await;

    // Of `db/`, which `a` gives up, `b` takes one key, and the others go.
    site.commit(
        json!({"a/": {"k": 1}}),
        json!({"b/": {"k": 1}, "a/cache/": {"size": 5}, "db/h": {"ost": "db.internal"}}),
    );
    site.sync().await;
    let refused = site.latest("a").await;
    assert_eq!(refused["status"], "errored");
    assert_holds(&refused["diagnostics"][0], &["a/cache/size", "`ignore`"]);
    site.latest("b").await;
    site.set("a", json!({"ignore": ["a/cache/**"]})).await;
    site.sync().await;
    site.until_in_sync(&["a", "b"]).await;
    assert_eq!([site.paths("a").await, site.paths("b").await], ["a/k", "a/cache/size b/k db/host"]);
    assert_eq!(
        site.consul.keys().await,
        json!({"a/k": "1", "a/cache/size": "5", "b/k": "1", "db/host": "db.internal"})
    );
    assert_eq!(site.consul.entries_under("a/cache/").await, before);
}

async fn a_rollout_swaps_and_splits_across_its_stages(site: Site) {
    let upload = async |name: &str, prefixes: &[&str]| {
        let prefixes: Value = prefixes.iter().map(|prefix| (*prefix, json!({"k": 1}))).collect();
        site.put(&format!("/v1/workspaces/{name}/config"), json!({"format": "kv", "prefixes": prefixes})).await.ok();
    };
    for (name, after, prefixes) in
        [("a", vec![], &["x/", "y/"][..]), ("b", vec!["a"], &["z/"]), ("c", vec!["b"], &["c/"])]
    {
        site.create(name, json!({"after": after})).await;
        upload(name, prefixes).await;
        site.converge(name).await;
    }
    let before = site.consul.entries().await;
    upload("a", &["z/"]).await;
    upload("b", &["x/"]).await;
    let unset = r#"variable "unset" {}"#;
    site.put("/v1/workspaces/c/config", json!({"format": "terraform", "files": {"main.tf": unset}})).await.ok();
    let rollout = site.post("/v1/rollouts?wait=60", json!({"workspaces": ["a", "b", "c"]})).await.ok();
    assert_eq!(codes(&site.latest("a").await), ["hand_over_unsure"]);

    upload("c", &["c/", "y/"]).await;
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    let act = async |action: &str| site.post(&format!("{path}/{action}?wait=60"), json!({})).await;
    act("start").await.ok();
    assert_eq!(site.latest("a").await["hand_overs"].as_array().unwrap().len(), 3);
    for name in ["a", "b"] {
        site.act(&site.latest(name).await, "approve").await.ok();
    }
    act("start").await.problem(409, "hand_over_not_ready");
    act("approve").await.ok();
    assert_eq!(act("start").await.ok()["status"], "done");
    assert_eq!([site.paths("a").await, site.paths("b").await, site.paths("c").await], ["z/k", "x/k", "c/k y/k"]);
    assert_eq!(site.consul.entries().await, before);
}

async fn a_crash_leaves_the_move_whole(mut site: Site) {
    site.with_two_followers(r#"{"auto_apply": "always"}"#).await;
    // The pauses only spread the kills over the move and the two applies.
    for (port, pause) in (2..).zip([0, 15, 40, 100, 220, 300]) {
        let mut sides = [json!({"a/": {"k": 1}}), json!({"b/": {"k": 1}})];
        let taker = (port as usize + 1) % 2;
        sides[taker]["db/"] = db(port);
        let [a, b] = sides;
        site.commit(a, b);
        site.sync().await;
        for name in ["a", "b"] {
            site.act(&site.latest(name).await, "approve").await.ok();
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        site.server.restart().await;
        site.until_in_sync(&["a", "b"]).await;
        site.assert_db_is_in(["a", "b"][taker]).await;
    }
    let writes = each(&site.items("/v1/changes?prefix=db/").await, "/after/value");
    assert_eq!(writes, json!(["7", "6", "5", "4", "3", "2", "db.internal", "hunter22", "1"]));
    assert_eq!(site.audited("plan.hand_over").await.len(), 12);
}

async fn the_taker_decides_what_is_secret_and_its_revert_moves_nothing_back(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    site.push_the_move(2).await;
    site.until_in_sync(&["a", "b"]).await;

    site.set("b", json!({"sensitive": ["db/password"], "auto_apply": "off"})).await;
    let mut paths = Vec::from(["/v1/changes", "/v1/workspaces/a/history?path=db/password"].map(str::to_owned));
    paths.extend(site.items("/v1/workspaces/a/plans").await.iter().map(|plan| Api::plan_path(plan, "/changes")));
    for path in paths {
        assert!(!site.get(&path).await.ok().to_string().contains("hunter"), "{path}");
    }

    let revert = site.plan("b", json!({"mode": "revert"})).await;
    assert_eq!((&revert["summary"]["update"], &revert["summary"]["move"]), (&json!(1), &json!(0)), "{revert}");
}

async fn nobody_waits_for_a_taker_whose_team_may_not_have_the_keys(site: Site) {
    site.with_two_followers(UNATTENDED).await;
    site.run("team set other --workspaces b --prefix b/ --repository infra");
    site.push_the_move(1).await;

    let plan = site.latest("a").await;
    assert_eq!((&plan["summary"]["delete"], codes(&plan)[0]), (&json!(3), "hand_over_unsure"));
    assert_eq!(site.apply(&plan).await["status"], "applied");
}
