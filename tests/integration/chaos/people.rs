//! Those who use kvplan, and those who go around it. They note what they saw, and judge nothing.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::witness::Witness;
use super::{Held, Keys};
use crate::support::{Api, codes, eventually};

const KEYS: usize = 24;
/// How far ahead an apply is scheduled.
const DELAY: Duration = Duration::from_millis(300);
/// A rollout that takes longer is printed, since the servers' logs do not say what it waits for.
const SLOW: Duration = Duration::from_secs(30);

/// Both servers, as a load balancer offers them.
#[derive(Clone, Copy)]
pub struct Client<'a>(pub &'a [Api]);

/// The owners of one workspace, which owns the prefix of its name.
pub struct Team<'a> {
    name: String,
    client: Client<'a>,
    rng: Rng,
    declared: Keys,
    pub rounds: Vec<Round>,
}

/// One configuration, and the rival plans that were made of it.
pub struct Round {
    pub workspace: String,
    pub span: Range<Instant>,
    pub declared: Keys,
    /// If there are any, its plans are overrides or repairs, and the configuration is only uploaded.
    pub orders: Orders,
    pub plans: Vec<Attempt>,
    pub state_before: Keys,
    pub state_after: Keys,
    pub held_before: Held,
    pub held_after: Held,
}

#[derive(Default)]
pub struct Orders {
    pub hold: Held,
    pub release: Vec<String>,
    /// To put back what was applied. It goes with no other order.
    pub is_repair: bool,
}

impl Orders {
    pub fn is_empty(&self) -> bool {
        self.hold.is_empty() && self.release.is_empty() && !self.is_repair
    }

    pub fn names(&self, path: &String) -> bool {
        self.hold.contains_key(path) || self.release.contains(path)
    }

    fn request(&self) -> Value {
        if self.is_empty() {
            return json!({});
        } else if self.is_repair {
            return json!({"mode": "repair"});
        }
        let (set, remove): (Held, Held) = self.hold.clone().into_iter().partition(|(_, value)| value.is_some());
        json!({"mode": "override", "set": set, "remove": Vec::from_iter(remove.keys()), "release": self.release})
    }
}

pub struct Attempt {
    pub id: String,
    /// The changes that were read and then approved. None if nobody approved the plan.
    pub approved: Option<Vec<Value>>,
    pub shown_at: Instant,
    pub has_started: bool,
    /// The time that was chosen for its apply.
    pub not_before: Option<Instant>,
    /// When it was seen to have ended, or to be gone.
    pub ended_at: Instant,
    /// What kvplan said of it then, and what it says when the run is over. None if it was not found.
    pub told: Option<Account>,
    pub kept: Option<Account>,
}

pub struct Account {
    pub plan: Value,
    pub changes: Vec<Value>,
}

impl<'a> Team<'a> {
    pub async fn found(number: usize, servers: &'a [Api], rng: Rng) -> Self {
        let name = format!("team{number}");
        servers[0].post("/v1/workspaces", json!({"name": name})).await.ok();
        Self { name, client: Client(servers), rng, declared: Keys::new(), rounds: Vec::new() }
    }

    /// Changes the configuration, and races two plans of it. Returns how many applies started.
    pub async fn round(&mut self) -> u64 {
        for _ in 0..self.rng.usize(1..KEYS) {
            let key = path_of(&self.name, self.rng.usize(..KEYS));
            match self.rng.usize(..3) {
                0 => drop(self.declared.remove(&key)),
                _ => drop(self.declared.insert(key, format!("declared {}", self.rounds.len()))),
            }
        }
        let mut orders = Orders::default();
        if self.rng.usize(..4) == 0 {
            orders.release = self.held().await.into_keys().filter(|_| self.rng.bool()).collect();
            for _ in 0..self.rng.usize(1..8) {
                let (key, value) = (path_of(&self.name, self.rng.usize(..KEYS)), format!("held {}", self.rounds.len()));
                orders.release.retain(|released| *released != key);
                orders.hold.insert(key, (self.rng.usize(..3) > 0).then_some(value));
            }
        } else {
            orders.is_repair = self.rng.usize(..5) == 0;
        }
        let rivals = [self.rng.fork(), self.rng.fork()].map(Some);
        self.play(orders, rivals.into()).await.plans.iter().filter(|attempt| attempt.has_started).count() as u64
    }

    /// With the faults over, the workspace must get to what it declares.
    pub async fn converge(&mut self) {
        eventually("a workspace to converge", async || {
            let orders = Orders { release: self.held().await.into_keys().collect(), ..Orders::default() };
            let plan = &self.play(orders, vec![None]).await.plans.first()?.told.as_ref()?.plan;
            (plan["mode"] == "normal" && plan["status"] == "no_changes" && codes(plan).is_empty()).then_some(())
        })
        .await;
    }

    /// Reads every plan once more, for the history as it has survived.
    pub async fn look_back(mut self) -> Vec<Round> {
        let mut rounds = std::mem::take(&mut self.rounds);
        for attempt in rounds.iter_mut().flat_map(|round| &mut round.plans) {
            attempt.kept = self.client.account(&format!("/v1/plans/{}", attempt.id)).await;
        }
        rounds
    }

    async fn play(&mut self, orders: Orders, whims: Vec<Option<Rng>>) -> &Round {
        let (workspace, prefix) = (format!("/v1/workspaces/{}", self.name), format!("{}/", self.name));
        let relative: Value = self.declared.iter().map(|(path, value)| (&path[prefix.len()..], &**value)).collect();
        let (config, start) = (json!({"format": "kv", "prefixes": {&prefix: relative}}), Instant::now());
        self.until_unlocked(&workspace).await;
        self.client.ask(Method::PUT, &format!("{workspace}/config"), config).await.unwrap();
        let held_before = self.held().await;
        let state_before = self.state().await;
        let plans = join_all(whims.into_iter().map(|whim| self.attempt(orders.request(), whim))).await;
        self.until_unlocked(&workspace).await;
        let state_after = self.state().await;
        let held_after = self.held().await;
        self.rounds.push_mut(Round {
            orders,
            held_before,
            held_after,
            workspace: self.name.clone(),
            span: start..Instant::now(),
            declared: self.declared.clone(),
            plans: plans.into_iter().flatten().collect(),
            state_before,
            state_after,
        })
    }

    /// On a whim, it adopts unasked, applies without an approval or at a chosen time, or cancels. None if no plan was taken on.
    async fn attempt(&self, mut request: Value, mut whim: Option<Rng>) -> Option<Attempt> {
        let mut one_in = |odds: usize| whim.as_mut().is_some_and(|rng| rng.usize(..odds) == 0);
        request["adopt"] = json!(one_in(3) || self.was_told_to_adopt());
        let plan = self.client.ask(Method::POST, &format!("/v1/workspaces/{}/plans", self.name), request).await?;
        let (id, path) = (plan["id"].as_str()?.to_owned(), Api::plan_path(&plan, ""));
        let act = async |action, body| self.client.ask(Method::POST, &format!("{path}/{action}"), body).await;

        let (shown, shown_at) = (self.client.account(&path).await, Instant::now());
        let read = json!({"revision": shown.as_ref().map(|shown| &shown.plan["revision"])});
        let approved =
            shown.filter(|shown| shown.plan["status"] == "planned" && !one_in(10)).map(|shown| shown.changes);
        if approved.is_some() {
            act("approve", read.clone()).await;
        }
        let not_before = one_in(5).then(|| Instant::now() + DELAY);
        let answer = match not_before {
            Some(_) => {
                act("apply", json!({"revision": read["revision"], "at": Timestamp::now() + DELAY})).await;
                self.client.when_its_time_has_come(&path).await
            }
            None => act("apply", read).await,
        };
        let has_started = answer.is_some_and(|plan| !plan["applied_by"].is_null());
        if one_in(5) {
            tokio::time::sleep(Duration::from_millis(whim.unwrap().u64(..150))).await;
            act("cancel", json!({})).await;
        }
        let (plan, ended_at) = (self.client.settled(&path).await, Instant::now());
        let told = plan
            .zip(self.client.list(&format!("{path}/changes")).await)
            .map(|(plan, changes)| Account { plan, changes });
        Some(Attempt { id, approved, shown_at, has_started, not_before, ended_at, told, kept: None })
    }

    /// A restore may have brought back an apply of an earlier round, even in that round's last moment.
    async fn until_unlocked(&self, workspace: &str) {
        eventually("a workspace's lock to go", async || {
            (self.client.ask(Method::GET, workspace, Value::Null).await?["lock"]["locked"] == false).then_some(())
        })
        .await;
    }

    async fn state(&self) -> Keys {
        let keys = self.client.list(&format!("/v1/workspaces/{}/state/keys", self.name)).await.unwrap();
        let text = |key: &Value, field: &str| key[field].as_str().unwrap().to_owned();
        keys.iter().map(|key| (text(key, "path"), text(key, "value"))).collect()
    }

    async fn held(&self) -> Held {
        let overrides = self.client.list(&format!("/v1/workspaces/{}/overrides", self.name)).await.unwrap();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        overrides.iter().map(|held| (text(&held["path"]).unwrap(), text(&held["held"]["value"]))).collect()
    }

    fn was_told_to_adopt(&self) -> bool {
        let last = self.rounds.last().into_iter().flat_map(|round| &round.plans).flat_map(|attempt| &attempt.told);
        last.flat_map(|told| codes(&told.plan)).any(|code| matches!(code, "state_behind" | "prefix_not_empty"))
    }
}

impl Client<'_> {
    pub async fn account(&self, path: &str) -> Option<Account> {
        Some(Account { plan: self.settled(path).await?, changes: self.list(&format!("{path}/changes")).await? })
    }

    pub async fn approve_and_apply(&self, plan: &Value) -> Option<()> {
        for action in ["/approve", "/apply?wait=5"] {
            self.ask(Method::POST, &Api::plan_path(plan, action), json!({"revision": plan["revision"]})).await?;
        }
        Some(())
    }

    /// A workspace that is stuck fails the run here.
    pub async fn settled(&self, path: &str) -> Option<Value> {
        let is_running = |plan: &Value| matches!(plan["status"].as_str().unwrap(), "queued" | "planning" | "applying");
        eventually("a plan to end", async || {
            let plan = self.ask(Method::GET, &format!("{path}?wait=5"), Value::Null).await;
            (!plan.as_ref().is_some_and(is_running)).then_some(plan)
        })
        .await
    }

    pub async fn rollout_at_rest(&self, path: &str) -> Option<Value> {
        let is_running = |rollout: &Value| rollout["status"] == "planning" || rollout["status"] == "running";
        let start = Instant::now();
        eventually("a rollout to rest", async || {
            let rollout = self.ask(Method::GET, &format!("{path}?wait=5"), Value::Null).await;
            if let Some(slow) = rollout.as_ref().filter(|rollout| is_running(rollout) && start.elapsed() > SLOW) {
                println!("after {:.0?}, a rollout is still {slow}", start.elapsed());
            }
            (!rollout.as_ref().is_some_and(is_running)).then_some(rollout)
        })
        .await
    }

    async fn when_its_time_has_come(&self, path: &str) -> Option<Value> {
        let waits = |plan: &Value| {
            matches!(plan["status"].as_str().unwrap(), "planned" | "approved") && !plan["schedule"].is_null()
        };
        eventually("a chosen time to come", async || {
            let plan = self.ask(Method::GET, path, Value::Null).await;
            (!plan.as_ref().is_some_and(waits)).then_some(plan)
        })
        .await
    }

    pub async fn list(&self, path: &str) -> Option<Vec<Value>> {
        self.ask(Method::GET, &format!("{path}?limit=1000"), Value::Null).await?["items"].as_array().cloned()
    }

    /// Asks either server, as through a load balancer, until one answers. None if that is a 404 or a 409.
    pub async fn ask(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        eventually("a server to answer", async || {
            let request = self.0[fastrand::usize(..2)].request(method.clone(), path);
            let reply = if body.is_null() { request } else { request.json(&body) }.send().await.ok()?;
            match (reply.status().as_u16(), reply.json::<Value>().await.ok()?) {
                (200..300, body) => Some(Some(body)),
                (404 | 409, _) => Some(None),
                // A rival or a restore has ended the override.
                (422, body) if body["detail"].to_string().contains("no override holds") => Some(None),
                (503, _) => None,
                (_, body) => panic!("{method} {path}: {body}"),
            }
        })
        .await
    }
}

/// Hotfixes, deletions and strays, until the run is over. Returns their number.
pub async fn write_from_outside(
    outsider: usize,
    witness: &Witness,
    teams: usize,
    mut rng: Rng,
    over: &CancellationToken,
) -> usize {
    let mut count = 0;
    while !over.is_cancelled() {
        count += 1;
        // One more team than there is, whose keys nobody may touch.
        let path = path_of(&format!("team{}", rng.usize(..=teams)), rng.usize(..KEYS + 2));
        witness.write_from_outside(&path, (rng.usize(..4) > 0).then(|| format!("outside {outsider}.{count}"))).await;
        // Paced by kvplan's writes, so that a slow machine sees the same mix, and many come in the middle of an apply.
        over.run_until_cancelled(witness.more_writes(rng.usize(..12))).await;
    }
    count
}

/// Folders that fit a lane, one that holds two of those and may not fit a transaction, and keys beside them.
fn path_of(team: &str, number: usize) -> String {
    match number {
        0..6 => format!("{team}/outer/f{}/k{number}", number / 3),
        6..18 => format!("{team}/f{}/k{number}", number / 3),
        _ => format!("{team}/k{number}"),
    }
}
