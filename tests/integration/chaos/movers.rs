//! Rollouts that hand folders back and forth between three workspaces, and the checks that are particular to them.

use std::ops::Range;
use std::time::Instant;

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use super::people::Client;
use super::witness::Write;
use crate::support::{Api, codes, eventually};

const NAMES: [&str; 3] = ["mover0", "mover1", "mover2"];
const FOLDERS: usize = 3;
/// In each folder. A change to all of them takes two transactions.
const KEYS: usize = 5;

pub struct Movers<'a> {
    client: Client<'a>,
    rng: Rng,
    /// Each folder's workspace and value.
    folders: [(usize, u32); FOLDERS],
    /// The changes that each plan showed, by its id.
    shown: Vec<(Value, Vec<Value>)>,
    /// When a rollout would have deleted keys. Only a restore that erases one of its uploads excuses that.
    deleting: Vec<Range<Instant>>,
    wrongs: Vec<String>,
    pub hand_overs: usize,
}

impl<'a> Movers<'a> {
    pub async fn found(client: Client<'a>, rng: Rng) -> Self {
        for name in NAMES {
            client.ask(Method::POST, "/v1/workspaces", json!({"name": name})).await;
        }
        let folders = [(0, 0); FOLDERS];
        let mut movers =
            Self { client, rng, folders, shown: Vec::new(), deleting: Vec::new(), wrongs: Vec::new(), hand_overs: 0 };
        eventually("the first keys", async || movers.roll_out().await).await;
        movers
    }

    pub fn owns(path: &str) -> bool {
        path.starts_with("moved/")
    }

    pub async fn round(&mut self) {
        for (workspace, value) in &mut self.folders {
            *workspace = self.rng.usize(..NAMES.len());
            *value += u32::from(self.rng.bool());
        }
        self.roll_out().await;
        self.check_holders().await;
    }

    /// Once the faults are over, a round must get through, whatever they have left.
    pub async fn converge(&mut self) {
        eventually("the last round", async || self.roll_out().await).await;
        // In a short run, the faults may have stopped every round so far.
        for (workspace, _) in &mut self.folders {
            *workspace = (*workspace + 1) % NAMES.len();
        }
        eventually("a calm hand-over", async || self.roll_out().await).await;
        for (number, name) in NAMES.into_iter().enumerate() {
            let own = (0..FOLDERS).filter(|folder| self.folders[*folder].0 == number);
            let wanted =
                Vec::from_iter(own.flat_map(|folder| (0..KEYS).map(move |key| format!("moved/f{folder}/k{key}"))));
            assert_eq!(self.paths(name).await, wanted, "{name}");
        }
    }

    pub fn violations(mut self, writes: &[Write], erased: &[Range<Instant>]) -> Vec<String> {
        for Write { plan, path, before, after, .. } in writes {
            let is_it = |change: &Value| {
                let sides = ["before", "after"].map(|side| change[side]["value"].as_str());
                change["path"] == **path && sides == [before.as_deref(), after.as_deref()]
            };
            let is_shown = self.shown.iter().any(|(id, changes)| id == plan && changes.iter().any(is_it));
            if !is_shown || after.is_none() || before == after {
                self.wrongs.push(format!("plan {plan} changed {path} from {before:?} to {after:?}"));
            }
        }
        let is_excused =
            |span: &Range<Instant>| erased.iter().any(|time| time.start < span.end && span.start < time.end);
        let unexcused = self.deleting.iter().filter(|span| !is_excused(span));
        self.wrongs.extend(unexcused.map(|_| "a rollout would have deleted keys that it was to hand over".to_owned()));
        self.wrongs
    }

    /// `None` unless it gets done.
    async fn roll_out(&mut self) -> Option<()> {
        let (client, start) = (self.client, Instant::now());
        for (number, name) in NAMES.into_iter().enumerate() {
            let own = self.folders.iter().enumerate().filter(|(_, (workspace, _))| *workspace == number);
            let keys = |value: u32| (0..KEYS).map(|key| (format!("k{key}"), value)).collect::<Value>();
            let prefixes: Value = own.map(|(folder, (_, value))| (format!("moved/f{folder}/"), keys(*value))).collect();
            let config = json!({"format": "kv", "prefixes": prefixes});
            client.ask(Method::PUT, &format!("/v1/workspaces/{name}/config"), config).await;
        }
        let made = client.ask(Method::POST, "/v1/rollouts", json!({"workspaces": NAMES})).await?;
        let path = format!("/v1/rollouts/{}", made["id"].as_str()?);
        let shown = client.rollout_at_rest(&path).await?;
        let mut transfers = 0;
        for plan in shown["stages"][0]["plans"].as_array()? {
            let plan = self.read(plan).await?;
            transfers += plan["hand_overs"].as_array()?.len();
            if plan["summary"]["delete"] != 0 {
                self.deleting.push(start..Instant::now());
                return None;
            } else if codes(&plan).contains(&"state_behind") {
                self.adopt(plan["workspace"].as_str()?).await;
                return None;
            }
        }
        if shown["status"] == "done" {
            return Some(());
        }
        for action in ["approve", "start"] {
            client.ask(Method::POST, &format!("{path}/{action}"), json!({"revision": shown["revision"]})).await?;
        }
        (client.rollout_at_rest(&path).await?["status"] == "done").then(|| self.hand_overs += transfers / 2)
    }

    /// After a restore.
    async fn adopt(&mut self, name: &str) -> Option<()> {
        let request = json!({"set": {format!("moved/{name}/{}", self.rng.u32(..)): 1}, "adopt": true});
        let plan = self.client.ask(Method::POST, &format!("/v1/workspaces/{name}/plans"), request).await?;
        let plan = self.read(&plan).await?;
        self.client.approve_and_apply(&plan).await
    }

    async fn read(&mut self, plan: &Value) -> Option<Value> {
        let account = self.client.account(&Api::plan_path(plan, "")).await?;
        self.shown.push((account.plan["id"].clone(), account.changes));
        Some(account.plan)
    }

    /// Each key is in exactly one state. The states are read twice, since a move or a restore may come in between.
    async fn check_holders(&mut self) {
        let mut readings = [Vec::new(), Vec::new()];
        for reading in &mut readings {
            for name in NAMES {
                reading.push(self.paths(name).await);
            }
        }
        let mut paths = readings[0].concat();
        paths.sort();
        let is_whole = paths.len() == FOLDERS * KEYS && paths.array_windows().all(|[one, next]| one != next);
        if readings[0] == readings[1] && !is_whole {
            self.wrongs.push(format!("the states hold {:?}", readings[0]));
        }
    }

    async fn paths(&self, name: &str) -> Vec<String> {
        let keys = self.client.list(&format!("/v1/workspaces/{name}/state/keys")).await.unwrap();
        let paths = keys.iter().map(|key| key["path"].as_str().unwrap().to_owned());
        paths.filter(|path| path.starts_with("moved/f")).collect()
    }
}
