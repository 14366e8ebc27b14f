//! Rollouts through three stages whose services fail on a bad value, and the checks that are particular to them.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::canary::Canary;
use super::people::Client;
use super::witness::Write;
use crate::support::{Api, codes, eventually, http_client};

const STAGES: [&str; 3] = ["stage0", "stage1", "stage2"];
/// The last stage has a canary, whose job reads this key.
pub const STEPPED_KEY: &str = "stage2/k0";
const SOAK: Duration = Duration::from_secs(1);

pub struct Pipeline<'a> {
    client: Client<'a>,
    rng: Rng,
    pub canary: Option<Canary>,
    /// Each plan that was approved, with the changes that it showed.
    approved: Vec<(Value, Vec<Value>)>,
    /// Each rollout as it was last seen, and when it ran.
    rollouts: Vec<(Value, Range<Instant>)>,
}

impl<'a> Pipeline<'a> {
    pub async fn found(client: Client<'a>, rng: Rng, consul_address: &str) -> Self {
        let mut pipeline = Self { client, rng, canary: None, approved: Vec::new(), rollouts: Vec::new() };
        for (number, name) in STAGES.into_iter().enumerate() {
            client
                .ask(Method::POST, "/v1/workspaces", json!({"name": name, "settings": {"after": STAGES[..number]}}))
                .await;
        }
        pipeline.roll_out(None).await;
        pipeline.canary = Some(Canary::start(consul_address, client, STEPPED_KEY).await);
        for name in STAGES {
            let mut verify =
                json!({"services": [name], "seconds": SOAK.as_secs(), "grace_seconds": 0, "on_failure": "revert"});
            if STEPPED_KEY.starts_with(name) {
                verify["canary"] = Canary::setting();
            }
            client.ask(Method::PATCH, &format!("/v1/workspaces/{name}/settings"), json!({"verify": verify})).await;
        }
        pipeline
    }

    /// Once the faults are over, a bad change must be reverted and a good one get through, whatever they have left.
    pub async fn calm_rounds(&mut self) {
        for (bad_stage, wanted) in [(None, "done"), (Some(STAGES[1]), "halted"), (None, "done")] {
            let has_come = async || {
                self.roll_out(bad_stage).await?;
                let (rollout, _) = self.rollouts.last()?;
                println!("a calm rollout is {}: {}", rollout["status"], rollout["reason"]);
                let is_reverted = plans(rollout).any(|plan| plan["verification"]["revert"].is_string());
                (rollout["status"] == wanted && is_reverted == bad_stage.is_some()).then_some(())
            };
            eventually(wanted, has_come).await;
            let staging = format!("/v1/workspaces/{}", STAGES[1]);
            let is_back = async || {
                let reason = self.client.ask(Method::GET, &staging, Value::Null).await?["sync_reason"].to_string();
                (bad_stage.is_none() || reason.contains("reverted automatically")).then_some(())
            };
            eventually("the revert", is_back).await;
        }
    }

    pub async fn round(&mut self) {
        let bad_stage = self.rng.usize(..5);
        self.roll_out(STAGES.get(bad_stage).copied()).await;
    }

    async fn roll_out(&mut self, bad_stage: Option<&str>) -> Option<()> {
        let (client, start, value) = (self.client, Instant::now(), self.rng.u32(..));
        for name in STAGES {
            let kind = if bad_stage == Some(name) { "bad" } else { "good" };
            let keys: Value = (0..6).map(|number| (format!("k{number}"), format!("{kind} {value}"))).collect();
            let config = json!({"format": "kv", "prefixes": {format!("{name}/"): keys}});
            client.ask(Method::PUT, &format!("/v1/workspaces/{name}/config"), config).await;
        }
        let made = client.ask(Method::POST, "/v1/rollouts", json!({"workspaces": STAGES})).await?;
        let path = format!("/v1/rollouts/{}", made["id"].as_str()?);
        let shown = client.rollout_at_rest(&path).await?;
        for plan in plans(&shown) {
            let plan = self.read(plan).await?;
            if codes(&plan).contains(&"state_behind") {
                return self.adopt(plan["workspace"].as_str()?).await;
            }
        }
        for action in ["approve", "start"] {
            client.ask(Method::POST, &format!("{path}/{action}"), json!({"revision": shown["revision"]})).await?;
        }
        let ended = client.rollout_at_rest(&path).await?;
        let reason = ended["reason"].to_string();
        self.rollouts.push((ended, start..Instant::now()));
        // An override that was made after a failure holds the later stages back, until a person releases it.
        if let Some(name) = STAGES.iter().find(|name| reason.contains(&format!("{name}\\\" comes first")))
            && reason.contains("overrides hide")
        {
            self.plan_and_apply(name, json!({"release": [format!("{name}/adopted")], "adopt": true})).await;
        }
        Some(())
    }

    /// After a restore. An override does not wait for the stages before it.
    async fn adopt(&mut self, name: &str) -> Option<()> {
        let request = json!({"set": {format!("{name}/adopted"): self.rng.u32(..)}, "adopt": true});
        self.plan_and_apply(name, request).await
    }

    async fn plan_and_apply(&mut self, name: &str, request: Value) -> Option<()> {
        let plan = self.client.ask(Method::POST, &format!("/v1/workspaces/{name}/plans"), request).await?;
        let plan = self.read(&plan).await?;
        self.client.approve_and_apply(&plan).await
    }

    async fn read(&mut self, plan: &Value) -> Option<Value> {
        let account = self.client.account(&Api::plan_path(plan, "")).await?;
        self.approved.push((account.plan["id"].clone(), account.changes));
        Some(account.plan)
    }

    pub fn owns(path: &str) -> bool {
        path.starts_with("stage")
    }

    /// How many rollouts were done, and how many writes the automatic reverts made.
    pub fn counts(&self, writes: &[Write]) -> (usize, usize) {
        let done = self.rollouts.iter().filter(|(rollout, _)| rollout["status"] == "done").count();
        (done, writes.iter().filter(|write| self.shown_by(&write.plan).is_none()).count())
    }

    pub fn violations(&self, writes: &[Write], erased: &[Range<Instant>]) -> Vec<String> {
        let shows = |plan: &str, path: &str, before: &Option<String>, after: &Option<String>| {
            let is_it = |change: &Value| {
                change["path"] == path
                    && change["before"]["value"].as_str() == before.as_deref()
                    && change["after"]["value"].as_str() == after.as_deref()
            };
            self.shown_by(plan).is_some_and(|changes| changes.iter().any(is_it))
        };
        let mut wrongs = Vec::new();
        for (index, Write { plan, path, before, after, .. }) in writes.iter().enumerate() {
            // Any other plan is an automatic revert, of the plan that last wrote the key.
            let undone =
                writes[..index].iter().rfind(|earlier| earlier.path == *path).filter(|_| self.shown_by(plan).is_none());
            if !shows(plan, path, before, after)
                && !undone.is_some_and(|undone| shows(&undone.plan, path, after, before))
            {
                wrongs.push(format!(
                    "plan {plan} changed {path} from {before:?} to {after:?}, which no approved plan showed"
                ));
            }
        }
        // The first rollout is not verified.
        for (rollout, span) in self.rollouts.iter().skip(1) {
            let is_erased = erased.iter().any(|time| time.start < span.end && span.start < time.end);
            let times = |plan: &Value| {
                Vec::from_iter(writes.iter().filter(|write| plan["id"] == *write.plan).map(|write| write.at))
            };
            let stepped = plans(rollout).last().filter(|plan| !is_erased && plan["status"] == "applied");
            if let (Some(canary), Some(plan)) = (&self.canary, stepped)
                && let Some(written) = times(plan).last().copied()
            {
                let is_next = |write: &&Write| write.at > written && write.path.starts_with(STAGES[2]);
                let until = writes.iter().find(is_next).map_or(span.end, |write| write.at.min(span.end));
                wrongs.extend(canary.violation(plan, written..until, SOAK));
            }
            // A stage whose upload a restore has erased has nothing to write, so the next follows the one before it.
            let changing = plans(rollout).filter(|plan| !(is_erased && plan["status"] == "no_changes"));
            for [earlier, later] in Vec::from_iter(changing).array_windows() {
                let Some(first) = times(later).first().copied() else { continue };
                let has_soaked = times(earlier).last().is_some_and(|last| *last + SOAK <= first);
                if !has_soaked || (!is_erased && earlier["verification"]["status"] != "passed") {
                    wrongs.push(format!("{later} was written before {earlier} had passed"));
                }
            }
        }
        wrongs
    }

    fn shown_by(&self, plan: &str) -> Option<&Vec<Value>> {
        self.approved.iter().find(|(id, _)| id == plan).map(|(_, changes)| changes)
    }
}

/// The stages' services. Each reads a key, and tells Consul whether it is well. Consul is often away.
pub async fn serve(consul: &str) -> ! {
    let client = http_client();
    let report = async |name: &str| {
        let value = client.get(format!("http://{consul}/v1/kv/{name}/k0?raw")).send().await.ok()?.text().await.ok()?;
        let status = if value.starts_with("bad") { "critical" } else { "passing" };
        // A bad value takes only the first of two instances down.
        for (id, status) in [(format!("{name}-1"), status), (format!("{name}-2"), "passing")] {
            let check = json!({"CheckID": id, "Name": id, "ServiceID": id, "Status": status});
            let service = json!({"Service": name, "ID": id});
            let instance = json!({"Node": "elsewhere", "Address": "127.0.0.1", "Service": service, "Check": check});
            client.put(format!("http://{consul}/v1/catalog/register")).json(&instance).send().await.ok()?;
        }
        Some(())
    };
    loop {
        join_all(STAGES.map(&report)).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn plans(rollout: &Value) -> impl Iterator<Item = &Value> {
    rollout["stages"].as_array().unwrap().iter().map(|stage| &stage["plans"][0])
}
