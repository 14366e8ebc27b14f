//! Those who use kvplan, and those who go around it. They note what they saw, and judge nothing.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::witness::Witness;
use super::{Keys, TEAMS};
use crate::support::{Api, eventually};

const KEYS: usize = 24;

/// The owners of one workspace, which owns the prefix of its name.
pub struct Team<'a> {
    name: String,
    servers: &'a [Api],
    witness: &'a Witness,
    rng: Rng,
    declared: Keys,
    pub rounds: Vec<Round>,
}

/// One configuration, and the rival plans that were made of it.
pub struct Round {
    pub workspace: String,
    pub declared: Keys,
    pub plans: Vec<Attempt>,
    pub state_after: Keys,
}

pub struct Attempt {
    /// The changes that were read and then approved. None if nobody approved the plan.
    pub approved: Option<Vec<Value>>,
    /// The plan and its changes once it had ended.
    pub plan: Value,
    pub changes: Vec<Value>,
    /// How many writes the witness had seen by then.
    pub ended_at: usize,
}

impl<'a> Team<'a> {
    pub async fn found(number: usize, servers: &'a [Api], witness: &'a Witness, rng: Rng) -> Self {
        let name = format!("team{number}");
        servers[0].post("/v1/workspaces", json!({"name": name})).await.ok();
        Self { name, servers, witness, rng, declared: Keys::new(), rounds: Vec::new() }
    }

    /// Changes the configuration, and races two plans of it. Returns how many applies started.
    pub async fn round(&mut self) -> u64 {
        for _ in 0..self.rng.usize(1..KEYS) {
            let key = format!("{}/k{}", self.name, self.rng.usize(..KEYS));
            match self.rng.usize(..3) {
                0 => drop(self.declared.remove(&key)),
                _ => drop(self.declared.insert(key, format!("declared {}", self.rounds.len()))),
            }
        }
        let rivals = [self.rng.fork(), self.rng.fork()].map(Some);
        self.play(rivals.into()).await;
        self.rounds.last().unwrap().plans.iter().filter(|attempt| !attempt.plan["applied_by"].is_null()).count() as u64
    }

    /// With the faults over, the workspace must get to what it declares.
    pub async fn converge(&mut self) {
        eventually("a workspace to converge", async || {
            self.play(vec![None]).await;
            (self.rounds.last().unwrap().plans[0].plan["status"] == "no_changes").then_some(())
        })
        .await;
    }

    async fn play(&mut self, whims: Vec<Option<Rng>>) {
        let (workspace, prefix) = (format!("/v1/workspaces/{}", self.name), format!("{}/", self.name));
        let relative: Value = self.declared.iter().map(|(path, value)| (&path[prefix.len()..], &**value)).collect();
        self.ask(Method::PUT, &format!("{workspace}/config"), json!({"format": "kv", "prefixes": {&prefix: relative}}))
            .await;
        let plans = join_all(whims.into_iter().map(|whim| self.attempt(whim))).await;
        let state = self.list(&format!("{workspace}/state/keys")).await;
        let text = |key: &Value, field: &str| key[field].as_str().unwrap().to_owned();
        let state_after = state.iter().map(|key| (text(key, "path"), text(key, "value"))).collect();
        self.rounds.push(Round { workspace: self.name.clone(), declared: self.declared.clone(), plans, state_after });
    }

    /// On a whim, it applies without an approval, or cancels.
    async fn attempt(&self, mut whim: Option<Rng>) -> Attempt {
        let mut one_in = |odds: usize| whim.as_mut().is_some_and(|rng| rng.usize(..odds) == 0);
        let plan = self.ask(Method::POST, &format!("/v1/workspaces/{}/plans", self.name), json!({"adopt": true})).await;
        let act = async |action| self.ask(Method::POST, &Api::plan_path(&plan, action), json!({})).await;
        let mut approved = None;
        if self.settled(&plan).await["status"] == "planned" && !one_in(10) {
            approved = Some(self.list(&Api::plan_path(&plan, "/changes")).await);
            act("/approve").await;
        }
        act("/apply").await;
        if one_in(5) {
            tokio::time::sleep(Duration::from_millis(whim.unwrap().u64(..150))).await;
            act("/cancel").await;
        }
        let (plan, ended_at) = (self.settled(&plan).await, self.witness.writes_so_far().await);
        Attempt { approved, changes: self.list(&Api::plan_path(&plan, "/changes")).await, plan, ended_at }
    }

    /// A workspace that is stuck fails the run here.
    async fn settled(&self, plan: &Value) -> Value {
        eventually("a plan to end", async || {
            let plan = self.ask(Method::GET, &Api::plan_path(plan, "?wait=5"), Value::Null).await;
            (!matches!(plan["status"].as_str().unwrap(), "queued" | "planning" | "applying")).then_some(plan)
        })
        .await
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.ask(Method::GET, &format!("{path}?limit=1000"), Value::Null).await["items"].as_array().unwrap().clone()
    }

    /// Asks either server, as through a load balancer, until one answers. Only 500 is never to be seen.
    async fn ask(&self, method: Method, path: &str, body: Value) -> Value {
        eventually("a server to answer", async || {
            let request = self.servers[fastrand::usize(..2)].request(method.clone(), path);
            let reply = if body.is_null() { request } else { request.json(&body) }.send().await.ok()?;
            let (status, body) = (reply.status().as_u16(), reply.json::<Value>().await.ok()?);
            assert!(matches!(status, 200..300 | 409 | 503), "{method} {path}: {body}");
            (status != 503).then_some(body)
        })
        .await
    }
}

/// Hotfixes, deletions and strays, until the run is over. Returns their number.
pub async fn write_from_outside(witness: &Witness, mut rng: Rng, is_over: &Cell<bool>) -> usize {
    let mut count = 0;
    while !is_over.get() {
        count += 1;
        // One more team than there is, whose keys nobody may touch.
        let path = format!("team{}/k{}", rng.usize(..=TEAMS), rng.usize(..KEYS + 2));
        witness.write_from_outside(&path, (rng.usize(..4) > 0).then(|| format!("outside {count}"))).await;
        // Paced by kvplan's writes, so that a slow machine sees the same mix, and many come in the middle of an apply.
        let next = witness.writes_so_far().await + rng.usize(..12);
        while witness.writes_so_far().await < next && !is_over.get() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    count
}
