//! Seeded sequences of whatever can happen to a workspace, with the rules checked after every step.

use fastrand::Rng;

use super::*;
use crate::domain::access::team::Membership;
use crate::domain::apply::schedule::{LONGEST_DELAY, Timing};
use crate::domain::apply::scheduling;
use crate::domain::plan::expiry::Expiry;
use crate::domain::plan::{planning, review};
use crate::domain::workspace::{drift, expiring, lock, membership, naming};
use crate::model::{AutoApply, OnDrift, SyncStatus, Written};
use jiff::SignedDuration;

const SCHEDULER: &str = "night-shift";

#[test]
fn the_rules_hold_through_any_sequence() {
    let mut applied = 0;
    let mut on_time = 0;
    let mut released = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(if seed % 2 == 0 { from_git() } else { Settings::default() });
        for step in 0..200 {
            let before = world.plans.clone();
            // Many steps are refused, which is as much a part of the test.
            let _ = act(&mut world, &mut rng);
            check(&world, &before, &format!("seed {seed}, step {step}"));
        }
        applied += world.plans.iter().filter(|plan| plan.status == Status::Applied).count();
        on_time += world.plans.iter().filter(|plan| plan.applied_by.as_deref() == Some(SCHEDULER)).count();
        released += world
            .plans
            .iter()
            .filter(|plan| matches!(plan.kind, Kind::Expiry(_)) && plan.status == Status::Applied)
            .count();
    }
    assert!(applied > 500, "only {applied} plans were applied");
    assert!(on_time > 5 && released > 5, "only {on_time} were applied on time, and {released} overrides released");
}

fn act(world: &mut World, rng: &mut Rng) -> Result<(), Refusal> {
    let subject = rng.choice(["ana", "ben", "cy"]).unwrap();
    let open = world.plans.iter().rfind(|plan| plan.status.is_open()).filter(|_| rng.u8(..5) > 0);
    let recent = open.or_else(|| rng.choice(&world.plans)).map(|plan| plan.id);
    let queued = world.plans.iter().find(|plan| plan.status == Status::Queued).cloned();
    match (rng.u8(..56), recent, queued) {
        (0, ..) if world.workspace.settings.source.is_some() => world.push(rng.u8(1..5)),
        (0, ..) => world.upload(subject, rng.u8(1..5)),
        (1, ..) => world.set_variable(subject, rng.u8(1..3)),
        (2, ..) => world.set(|settings| match rng.u8(..5) {
            0 => settings.required_approvals = rng.u32(..3),
            1 => settings.allow_self_approval = rng.bool(),
            2 => settings.auto_apply = if rng.bool() { AutoApply::Always } else { AutoApply::Off },
            3 => settings.on_drift = if rng.bool() { OnDrift::Plan } else { OnDrift::Report },
            _ => settings.ignore = vec![rng.u8(..2).to_string()],
        }),
        (3 | 4, ..) => _ = world.request(subject, Goal::Configuration, rng.bool().then_some(7))?,
        (5, ..) if rng.bool() => _ = world.request(subject, Goal::Nothing, None)?,
        (5, ..) => _ = world.request(subject, Goal::Before(world.workspace.revertible(None)?), None)?,
        (6, ..) => {
            let found = Drift {
                fingerprint: Digest([rng.u8(..); 16]),
                count: 1,
                paths: Vec::new(),
                since: Timestamp::MIN,
                is_marker_missing: false,
            };
            let sighting = if rng.bool() { drift::Sighting::Drift(found) } else { drift::Sighting::NoDrift };
            world.change(SYSTEM, |edit| drift::record(edit, sighting));
            world.run(SYSTEM, drift::plan_repair)?;
        }
        (55, ..) if rng.bool() => {
            let name = format!("web-{}", rng.u32(..));
            world.change(subject, |edit| naming::rename(edit, &name, rng.u8(..4) == 0));
        }
        (55, ..) => {
            let prefixes = vec![rng.u8(..2).to_string()];
            let team = Membership { team: "web".to_owned(), prefixes, clusters: vec!["default".to_owned()] };
            world.change("root", |edit| membership::set(edit, rng.bool().then_some(team)));
        }
        (7, ..) if rng.u8(..4) == 0 => world.run(subject, |edit| lock::take(edit, String::new()))?,
        (7, ..) => world.change(subject, lock::release),
        (8, Some(id), _) if rng.bool() => world.reject(id)?,
        (8, Some(id), _) => world.run(subject, |edit| review::cancel(edit, id))?,
        (9..=17, Some(id), _) => world.approve(subject, id)?,
        (18..=26, Some(id), _) => world.start(id)?,
        (27..=38, _, Some(plan)) => match plan.kind.reverts().map(|undone| world.workspace.revertible(Some(undone))) {
            Some(Err(_)) => world.run(SYSTEM, |edit| planning::fail(edit, plan.id, Vec::new()))?,
            _ => {
                let is_there = plan.kind.applies_configuration() && world.target(&plan) == world.workspace.state;
                world.make(plan.id, is_there && rng.bool(), Vec::new())?;
            }
        },
        (48 | 49, Some(id), _) => {
            let at = world.now + SignedDuration::from_mins(rng.i64(0..10));
            world.run(SCHEDULER, |edit| scheduling::schedule(edit, id, at))?;
        }
        (50, Some(id), _) if rng.bool() => world.run(subject, |edit| scheduling::unschedule(edit, id))?,
        (50, ..) => _ = world.request(subject, Goal::State, None)?,
        (51, ..) => world.run(subject, |edit| {
            let expiry = Some(Expiry { at: edit.now + SignedDuration::from_mins(5), release: None });
            planning::queue(edit, Plan { expiry, ..planning::draft(edit, Kind::Requested(Goal::Overrides)) }).map(drop)
        })?,
        (52..=54, ..) => {
            world.now += SignedDuration::from_mins(rng.i64(0..20));
            run_what_is_due(world)?;
        }
        _ if world.workspace.apply.is_some() => world.end(match rng.u8(..6) {
            0 => Ending::stopped(Written::first(rng.usize(..2)), Status::Stale, Vec::new()),
            _ => Ending::applied(Written::first(1)),
        }),
        _ => {}
    }
    Ok(())
}

/// As the jobs do. They may run any number of times.
fn run_what_is_due(world: &mut World) -> Result<(), Refusal> {
    for Plan { id, status, schedule, expiry, .. } in world.plans.clone() {
        if let (Some(schedule), true) = (schedule, status.is_open()) {
            world.run(SYSTEM, |edit| match schedule.timing(edit.now) {
                Timing::Early(_) => Ok(()),
                Timing::Due => apply::start(edit, id, &Surroundings::default(), Applier::Schedule(&schedule.by)),
                Timing::Missed(why) => scheduling::miss(edit, id, schedule.at, &why),
            })?;
        }
        if expiry.is_some() && status == Status::Applied {
            world.run(SYSTEM, |edit| expiring::release(edit, id, true))?;
        }
    }
    Ok(())
}

/// What waits for a time happens no sooner, an apply not much later either, and a release once.
fn check_times(world: &World, before: &[Plan], at: &str) {
    for (plan, old) in world.plans.iter().zip(before).filter(|(plan, old)| plan.applied_by != old.applied_by) {
        match (plan.applied_by.as_deref(), &old.schedule) {
            (Some(SCHEDULER), Some(schedule)) => {
                assert!((schedule.at..=schedule.at + LONGEST_DELAY).contains(&world.now), "{at}")
            }
            (Some(SCHEDULER), None) | (Some(SYSTEM), Some(_)) => panic!("{at}: an apply has ignored its schedule"),
            _ => {}
        }
    }
    for plan in &world.plans {
        let Some(expiry) = plan.expiry else { continue };
        let releases = Vec::from_iter(world.plans.iter().filter(|other| other.kind == Kind::Expiry(plan.id)));
        assert!(releases.iter().all(|release| release.created_at >= expiry.at), "{at}: a release has come early");
        assert!(releases.iter().filter(|release| !release.status.has_ended_badly()).count() <= 1, "{at}: two releases");
    }
}

fn check(world: &World, before: &[Plan], at: &str) {
    check_times(world, before, at);
    let workspace = &world.workspace;
    let applying: Vec<PlanId> =
        world.plans.iter().filter(|plan| plan.status == Status::Applying).map(|plan| plan.id).collect();
    assert_eq!(applying, Vec::from_iter(workspace.apply.as_ref().map(|apply| apply.plan)), "{at}: one apply at a time");

    for (plan, old) in world.plans.iter().zip(before.iter().map(|old| old.status)) {
        assert!(plan.status == old || old.is_running() || old.is_open(), "{at}: a plan that had ended has moved");
        assert!(!plan.status.is_open() || workspace.is_as_found_by(plan), "{at}: an outdated plan is open");
        assert_eq!(plan.workspace, workspace.name, "{at}: a plan has missed a rename");
        assert!(
            plan.kind.goal() != Goal::State || plan.inputs.document.is_none(),
            "{at}: a repair carries a configuration"
        );
        if plan.status == Status::Applying && old != Status::Applying {
            let settings = &workspace.settings;
            let counts =
                |approval: &&Approval| settings.allow_self_approval || !plan.authors.contains(&approval.subject);
            let required = if matches!(plan.kind, Kind::Expiry(_)) { 0 } else { settings.required_approvals as usize };
            assert!(plan.approvals.iter().filter(counts).count() >= required, "{at}");
            assert!(workspace.lock.is_none() && workspace.is_as_found_by(plan), "{at}: an apply passed a shut gate");
        }
    }

    // Here a state has the number of the configuration that it was made from.
    let state = workspace.state.map(|state| state.digest);
    let applied =
        workspace.applied.as_ref().and_then(|applied| applied.inputs.document).map(|document| document.digest);
    if workspace.half_applied.is_none() && applied.is_some() {
        assert_eq!(applied, state, "{at}: the applied side is not what the state was made from");
    }
    if let (SyncStatus::InSync, Some(config)) = (world.standing().status, &workspace.config) {
        assert_eq!(state, Some(config.document.digest), "{at}: in sync with something that is not applied");
    }
    let count = |action: &str| world.audit.iter().filter(|entry| **entry == action).count();
    assert_eq!(count("plan.create"), world.plans.len(), "{at}");
    assert_eq!(count("plan.apply"), count("plan.finish") + applying.len(), "{at}");
}
