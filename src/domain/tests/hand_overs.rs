//! Seeded sequences in which pushes deal folders out among three workspaces, on one Consul and with the real planner.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::domain::apply::partners::{self, Partner};
use crate::domain::plan::hand_over::{HandOver, Transfer};
use crate::domain::plan::moving::{self, Moved};
use crate::domain::workspace::{lock, naming};
use crate::model::{
    Address, AutoApply, Claims, Content, Declaration, DeclaredKey, Entry, Key, Limits, Live, Resource, Rules, Scope,
    Script, State, Target,
};
use crate::planner::overrides::{self, Instruction, Order};
use crate::planner::parcel::{self, Parcel};
use crate::planner::{self, Blueprint, Neighbour, Situation, Undone};

const FOLDERS: usize = 3;

/// Each folder's workspace and value, at the head of the branch.
type Head = [(usize, u8); FOLDERS];

/// What a backup holds of one workspace.
#[derive(Clone)]
struct Site {
    world: World,
    state: Arc<State>,
    secrets: BTreeSet<String>,
    made: BTreeMap<PlanId, Made>,
}

#[derive(Clone)]
struct Made {
    base: Arc<State>,
    after: Arc<State>,
    script: Arc<Script>,
    claims: Claims,
}

struct Story {
    sites: Vec<Site>,
    consul: BTreeMap<Key, Content>,
    head: Head,
    backup: Option<(Vec<Site>, Head)>,
    moves: usize,
}

#[test]
fn a_key_that_is_handed_over_always_has_one_workspace_and_is_never_deleted() {
    let mut moves = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut story = Story::new(seed);
        story.settle(&format!("seed {seed}, at the start"));
        for step in 0..300 {
            let before = story.sites.clone();
            // Many steps are refused, which is as much a part of the test.
            let is_restore = story.act(&mut rng) == Ok(true);
            story.check(if is_restore { &[] } else { &before }, &format!("seed {seed}, step {step}"));
        }
        moves += story.moves;
        story.settle(&format!("seed {seed}, at the end"));
    }
    assert!(moves > 80, "only {moves} moves were made");
}

fn key(folder: usize, name: &str) -> Key {
    Scope::of_datacenter("dc1").key(format!("f{folder}/{name}"))
}

impl Story {
    fn new(seed: u64) -> Self {
        let site = |number: u64| {
            let auto_apply = if (seed >> number) & 1 == 0 { AutoApply::Always } else { AutoApply::Off };
            let required_approvals = u32::from((seed + number).is_multiple_of(3));
            let mut world = World::new(Settings { auto_apply, required_approvals, ..from_git() });
            world.workspace.id = WorkspaceId(Uuid::new_v4());
            world.workspace.name = format!("w{number}");
            Site { world, state: Arc::default(), secrets: BTreeSet::new(), made: BTreeMap::new() }
        };
        let sites = (0..3).map(site).collect();
        let mut story = Self { sites, consul: BTreeMap::new(), head: [(0, 1); FOLDERS], backup: None, moves: 0 };
        story.push();
        story
    }

    /// Returns whether it has restored the records.
    fn act(&mut self, rng: &mut Rng) -> Result<bool, Refusal> {
        self.sites.iter_mut().for_each(|site| site.world.now += jiff::SignedDuration::from_secs(1));
        let number = rng.usize(..3);
        let world = &mut self.sites[number].world;
        let open = world.plans.iter().rfind(|plan| plan.status.is_open()).map(|plan| plan.id);
        let queued = world.plans.iter().find(|plan| plan.status == Status::Queued).map(|plan| plan.id);
        match (rng.u8(..100), open, queued) {
            (0..4, ..) => {
                self.head[rng.usize(..FOLDERS)] = (number, rng.u8(1..4));
                self.push();
            }
            (4..7, ..) => _ = world.request("ana", Goal::Configuration, None)?,
            (7, ..) => _ = world.request("ana", Goal::Overrides, None)?,
            (8, ..) => {
                let last = world.workspace.revertible(None)?;
                // The first apply has created the keys, and the witness expects every override to last.
                if world.plan(last).kind.applies_configuration() && world.plan(last).summary().create == 0 {
                    world.request("ana", Goal::Before(last), None)?;
                }
            }
            (9, Some(id), _) => world.reject(id)?,
            (10, _, Some(id)) => world.run(SYSTEM, |edit| planning::fail(edit, id, Vec::new()))?,
            (11, ..) if rng.bool() => world.run("ana", |edit| lock::take(edit, String::new()))?,
            (11..16, ..) => world.change("ana", lock::release),
            (16, ..) => world.change("ana", |edit| naming::rename(edit, &format!("w{}", rng.u32(3..)), false)),
            (17, ..) => {
                let Some(backup) = self.backup.take() else {
                    self.backup = Some((self.sites.clone(), self.head));
                    return Ok(false);
                };
                (self.sites, self.head) = backup;
                return Ok(true);
            }
            (18..32, Some(id), _) => world.approve("ben", id)?,
            (32..44, Some(id), _) => self.start(number, id, Applier::Person(&admin("ben")))?,
            (44..68, _, Some(id)) => self.make(number, id)?,
            (68..82, ..) => self.conduct(),
            _ => self.write(number, if rng.u8(..8) == 0 { 1 } else { usize::MAX }),
        }
        Ok(false)
    }

    /// A document's number has two bits for each folder: its value, or 0 if it is another workspace's.
    fn push(&mut self) {
        for (number, site) in self.sites.iter_mut().enumerate() {
            let own = self.head.iter().enumerate().filter(|(_, (workspace, _))| *workspace == number);
            site.world.push(own.map(|(folder, (_, value))| value << (2 * folder)).sum());
        }
    }

    /// Only the first workspace declares the passwords as sensitive.
    fn declaration(&self, number: usize, inputs: &Inputs) -> Declaration {
        let document = inputs.document.unwrap().digest.0[0];
        let values = (0..FOLDERS).map(|folder| (folder, document >> (2 * folder) & 3)).filter(|(_, value)| *value > 0);
        let resource = |(folder, value): (usize, u8)| {
            let declared = |name| DeclaredKey::new(key(folder, name).path, (*value.to_string()).into());
            let keys = vec![declared("host"), DeclaredKey { sensitive: number == 0, ..declared("password") }];
            let Key { path, scope } = key(folder, "");
            Resource { prefix: Some(path.clone()), keys, ..Resource::new(Address::new(path), scope) }
        };
        Declaration { resources: values.map(resource).collect(), ..Declaration::default() }
    }

    /// The state after the move, the transfers, the secrets, and what the others will claim.
    fn exchange(&self, number: usize, plan: &Plan) -> (State, Vec<Transfer>, BTreeSet<String>, Vec<Neighbour>) {
        let declared = |number, inputs: &Inputs| {
            let resources = self.declaration(number, inputs).resources;
            Claims::of_targets(resources.iter().flat_map(Resource::targets), Default::default())
        };
        let site = &self.sites[number];
        let mut state = State::clone(&site.state);
        let mut secrets = site.secrets.clone();
        let mut transfers = Vec::new();
        let mut neighbours = Vec::new();
        for (other, Site { world: World { workspace, .. }, state: theirs, .. }) in self.others(number) {
            let mut theirs = State::clone(theirs);
            if plan.kind.applies_configuration() && !workspace.is_desired_applied() {
                let own_claims = declared(number, &plan.inputs);
                let their_claims = declared(other, &workspace.desired());
                let given = Parcel::between(&site.state, &own_claims, &their_claims, |_| false);
                let taken = Parcel::between(&theirs, &their_claims, &own_claims, |_| false);
                for (is_giving, parcel) in [(true, &given), (false, &taken)] {
                    if parcel.keys().next().is_none() {
                        continue;
                    } else if is_giving {
                        parcel.leave(&mut state, &own_claims, &their_claims);
                    } else {
                        parcel.leave(&mut theirs, &their_claims, &own_claims);
                        parcel.arrive(&mut state, &workspace.name, plan.id.0);
                        secrets.extend(parcel.secret_paths());
                    }
                    let hash = blake3::hash(format!("{parcel:?}").as_bytes());
                    let digest = Digest(std::array::from_fn(|index| hash.as_bytes()[index]));
                    transfers.push(Transfer::new(is_giving, workspace, parcel.keys().count(), digest));
                }
            }
            neighbours.push(Neighbour { name: workspace.name.clone(), alias: None, claims: Claims::of(&theirs) });
        }
        (state, transfers, secrets, neighbours)
    }

    fn make(&mut self, number: usize, id: PlanId) -> Result<(), Refusal> {
        let site = &self.sites[number];
        let plan = site.world.plan(id);
        let (base, transfers, secrets, neighbours) = self.exchange(number, plan);
        let at = Situation {
            state: &base,
            live: &self.live(),
            rules: &Rules::default(),
            limits: &Limits::DEFAULT,
            adopt: false,
        };
        let blueprint = match plan.kind.goal() {
            Goal::Before(undone) if site.world.workspace.revertible(Some(undone)).is_ok() => {
                let Made { base, script, .. } = &site.made[&undone];
                let written = &site.world.plan(undone).written();
                planner::revert(Undone { script, written, state_before: base, spares_changes: false }, at)
            }
            Goal::Overrides if let Some(key) = base.keys.keys().next().cloned() => {
                let order = Order::Set(b"held"[..].into());
                overrides::carry_out(&[Instruction { key, order, sensitive: false, renews: false }], id.0, at)
            }
            Goal::Configuration => {
                let mut declaration = self.declaration(number, &plan.inputs);
                parcel::keep_secret(&mut declaration, &base, &secrets);
                planner::plan(planner::prepare(&declaration, at), at)
            }
            _ => Err(Vec::new()),
        };
        let checked =
            blueprint.and_then(|it| planner::check_neighbours(&it.claims, &Claims::default(), &neighbours).map(|_| it));
        let site = &mut self.sites[number];
        let blueprint = match checked {
            Ok(blueprint) => blueprint,
            Err(errors) => return site.world.run(SYSTEM, |edit| planning::fail(edit, id, errors)),
        };
        let changes_nothing = transfers.is_empty() && blueprint.changes_nothing(&base);
        let Blueprint { script, state, claims, .. } = blueprint;
        site.world.summary = Summary::of(&script.changes);
        site.made.insert(id, Made { base: Arc::new(base), after: state, script: Arc::new(script), claims });
        let hand_over = (!transfers.is_empty()).then_some(HandOver { transfers, state_before: None, has_moved: false });
        site.world.run(SYSTEM, |edit| planning::note_hand_over(edit, id, hand_over))?;
        site.world.make(id, changes_nothing, Vec::new())
    }

    fn conduct(&mut self) {
        for number in 0..3 {
            let open = self.sites[number].world.plans.iter().filter(|plan| plan.status.is_open());
            for id in Vec::from_iter(open.map(|plan| plan.id)) {
                let around = self.surroundings();
                let plan = self.sites[number].world.plan(id).clone();
                let misfits = if plan.awaits_move() { partners::misfits(&plan, &around.partners) } else { Vec::new() };
                for (misfit, other) in &misfits {
                    let site = self.sites.iter_mut().find(|site| site.world.workspace.id == misfit.workspace_id);
                    site.unwrap().world.run(SYSTEM, |edit| moving::outdate(edit, misfit.id, *other)).unwrap();
                }
                let settings = &self.sites[number].world.workspace.settings;
                if misfits.is_empty() && plan.waits_its_turn && plan.wants_to_apply_itself(settings) {
                    let _ = self.start(number, plan.id, Applier::AutoApply);
                }
            }
        }
    }

    fn start(&mut self, number: usize, id: PlanId, by: Applier<'_>) -> Result<(), Refusal> {
        let around = self.surroundings();
        let World { workspace, now, .. } = self.sites[number].world.clone();
        let plan = self.sites[number].world.plan(id).clone();
        gates::may_apply(&workspace, &plan, &around, by, now)?;
        if plan.awaits_move() {
            let states = Vec::from_iter(self.sites.iter().map(|site| site.state.clone()));
            for (workspace, plan) in partners::circle(&workspace, &plan, &around.partners).unwrap() {
                let index = self.sites.iter().position(|site| site.world.workspace.id == workspace.id).unwrap();
                let site = &mut self.sites[index];
                site.state = site.made[&plan.id].base.clone();
                for (_, giver) in states.iter().enumerate().filter(|(other, _)| *other != index) {
                    site.secrets.extend(Parcel::taken_from(giver, &site.state).secret_paths());
                }
                let moved = Moved {
                    state: &site.state,
                    inheritance: None,
                    keys_given: Vec::new(),
                    evidence: Default::default(),
                    override_plans: Vec::new(),
                };
                site.world.run(SYSTEM, |edit| moving::complete(edit, plan.id, moved)).unwrap();
            }
            self.moves += 1;
        }
        self.sites[number].world.run(SYSTEM, |edit| apply::start(edit, id, &Surroundings::default(), by))
    }

    /// Runs the apply that has been started. It stops after `most_writes`.
    fn write(&mut self, number: usize, most_writes: usize) {
        let Some(id) = self.sites[number].world.workspace.apply.as_ref().map(|apply| apply.plan) else { return };
        let Made { base, after, script, claims } = self.sites[number].made[&id].clone();
        // The service checks the claims when an apply starts, and holds them until it ends.
        let is_taken = self.others(number).any(|(_, site)| claims.overlaps(&Claims::of(&site.state)).next().is_some());
        if is_taken || planner::preflight(&script, &self.live(), &Rules::default()).is_err() {
            return self.sites[number].world.end(Ending::unwritten(Status::Stale, Vec::new()));
        }
        let written = Written::first(most_writes.min(script.writes().len()));
        for write in written.among(&script) {
            self.consul.insert(write.key.clone(), write.after.clone().expect("no key is ever deleted"));
        }
        let site = &mut self.sites[number];
        if written.count() == script.writes().len() {
            site.state = after;
            site.world.end(Ending::applied(written));
        } else {
            site.state = Arc::new(planner::state_after_failure(&base, &after, &script, &written));
            site.world.end(Ending::stopped(written, Status::Failed, Vec::new()));
        }
    }

    /// People see to each workspace, which must bring each folder to its own whatever has happened.
    fn settle(&mut self, at: &str) {
        for _ in 0..3 {
            for number in 0..3 {
                self.write(number, usize::MAX);
                self.sites[number].world.change("ana", lock::release);
            }
            let ids = Vec::from_iter(
                self.sites.iter_mut().map(|site| site.world.request("ana", Goal::Configuration, None).unwrap()),
            );
            for (number, id) in ids.iter().enumerate() {
                self.make(number, *id).unwrap();
                let _ = self.sites[number].world.approve("ben", *id);
            }
            for (number, id) in ids.iter().enumerate() {
                let _ = self.start(number, *id, Applier::Person(&admin("ben")));
                self.write(number, usize::MAX);
            }
        }
        for (folder, (number, value)) in self.head.iter().enumerate() {
            let configured = self.sites[*number].state.configured(&key(folder, "host"));
            assert_eq!(
                configured.and_then(|held| held.content.text()),
                Some(&*value.to_string()),
                "{at}: f{folder} is stuck"
            );
        }
    }

    fn check(&self, before: &[Site], at: &str) {
        for key in (0..FOLDERS).flat_map(|folder| ["host", "password"].map(|name| key(folder, name))) {
            let holders =
                Vec::from_iter(self.sites.iter().enumerate().filter(|(_, site)| site.state.keys.contains_key(&key)));
            let [(number, holder)] = holders[..] else { panic!("{at}: {key} has {} workspaces", holders.len()) };
            assert_eq!(holder.state.keys[&key].sensitive, key.path.ends_with("password"), "{at}: {key}");
            let Some(earlier) = before.iter().position(|site| site.state.keys.contains_key(&key)) else { continue };
            let was_held = before[earlier].state.overrides.contains_key(&key);
            assert!(!was_held || holder.state.overrides.contains_key(&key), "{at}: {key} has lost its override");
            for World { workspace, plans, .. } in
                [earlier, number].map(|side| &before[side].world).into_iter().filter(|_| earlier != number)
            {
                let has_moved = |plan: &&Plan| {
                    let now =
                        self.sites.iter().flat_map(|site| &site.world.plans).find(|now| now.id == plan.id).unwrap();
                    plan.awaits_move() && now.hand_over.as_ref().unwrap().has_moved
                };
                let plan = plans.iter().find(has_moved).unwrap_or_else(|| panic!("{at}: {key} has moved with no plan"));
                assert!(plan.approvals.len() >= workspace.settings.required_approvals as usize, "{at}: not approved");
                assert!(workspace.lock.is_none() && workspace.apply.is_none(), "{at}: a move has passed a shut gate");
            }
        }
    }

    fn others(&self, number: usize) -> impl Iterator<Item = (usize, &Site)> {
        self.sites.iter().enumerate().filter(move |(other, _)| *other != number)
    }

    fn surroundings(&self) -> Surroundings {
        let partner = |Site { world: World { workspace, plans, .. }, .. }: &Site| {
            let is_loaded = |plan: &&Plan| {
                plan.status.is_running() || plan.status.is_open() || workspace.latest_plan == Some(plan.id)
            };
            (
                workspace.id,
                Partner { workspace: workspace.clone(), plans: plans.iter().filter(is_loaded).cloned().collect() },
            )
        };
        Surroundings { partners: self.sites.iter().map(partner).collect(), ..Surroundings::default() }
    }

    fn live(&self) -> Live {
        let entries = self.consul.iter().map(|(key, content)| (key.clone(), Entry::new(content.clone(), 1))).collect();
        let mut live = Live::default();
        live.record(&[Target::Prefix(Scope::of_datacenter("dc1").prefix(""))], entries);
        live
    }
}
