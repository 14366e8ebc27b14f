//! Each rule against a table of cases.

use strum::VariantArray;

use super::*;
use crate::domain::apply::gates;
use crate::domain::plan::{lifecycle, review};
use crate::domain::policy::{self, freeze, judgment};
use crate::domain::workspace::{drift, lock};
use crate::model::{Action, AutoApply, Change, Code, Content, Scope, SyncStatus, Written};

type Story = fn(&mut World);

/// Version 1 is applied.
fn applied() -> World {
    let mut world = World::new(Settings::default());
    world.upload("ana", 1);
    world.converge(Goal::Configuration);
    world
}

fn revert(world: &mut World) -> PlanId {
    world.converge(Goal::Before(world.workspace.revertible(None).unwrap()))
}

#[test]
fn a_plan_that_has_ended_stays_as_it_is() {
    for from in Status::VARIANTS {
        let can_move = Status::VARIANTS.iter().any(|to| lifecycle::allows(*from, *to));
        assert_eq!(can_move, from.is_running() || from.is_open(), "{from}");
        assert_eq!(lifecycle::allows(*from, Status::Applying), *from == Status::Approved, "{from}");
    }
}

#[test]
fn every_kind_is_stored_as_format_1_spelled_it() {
    let undone = PlanId(Uuid::nil());
    for (kind, stored) in [
        (Kind::Requested(Goal::Configuration), r#""normal","speculative":false,"origin":"request","reverts":null"#),
        (Kind::Speculative(Goal::Nothing), r#""destroy","speculative":true,"origin":"request","reverts":null"#),
        (Kind::Push, r#""normal","speculative":false,"origin":"push","reverts":null"#),
        (Kind::PullRequest(7), r#""normal","speculative":true,"origin":{"pull_request":7},"reverts":null"#),
        (Kind::Repair, r#""normal","speculative":false,"origin":"drift","reverts":null"#),
        (
            Kind::Requested(Goal::Before(undone)),
            &format!(r#""revert","speculative":false,"origin":"request","reverts":"{undone}""#),
        ),
    ] {
        let stored = format!(r#"{{"mode":{stored}}}"#);
        assert_eq!(serde_json::to_string(&kind).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Kind>(&stored).unwrap(), kind);
    }
}

#[test]
fn the_status_says_what_is_applied() {
    use SyncStatus::*;
    let cases: [(&str, Story, SyncStatus, Option<u64>); 14] = [
        ("nothing more", |_| {}, InSync, Some(1)),
        ("an upload", |world| world.upload("ana", 2), OutOfSync, Some(1)),
        (
            "an upload that is undone",
            |world| [2, 1].into_iter().for_each(|document| world.upload("ana", document)),
            InSync,
            Some(1),
        ),
        ("a variable", |world| world.set_variable("ana", 1), OutOfSync, Some(1)),
        ("a new ignore glob", |world| world.set(|settings| settings.ignore = vec!["a".into()]), InSync, Some(1)),
        (
            "an ignore glob removed",
            |world| {
                world.set(|settings| settings.ignore = vec!["a".into()]);
                world.set(|settings| settings.ignore.clear());
            },
            OutOfSync,
            Some(1),
        ),
        (
            "a rejection",
            |world| {
                world.upload("ana", 2);
                let id = world.planned("ana", Goal::Configuration);
                world.reject(id).unwrap();
            },
            OutOfSync,
            Some(1),
        ),
        (
            "a plan without changes",
            |world| {
                world.upload("ana", 2);
                let id = world.request("ana", Goal::Configuration, None).unwrap();
                world.make(id, true, Vec::new()).unwrap();
            },
            InSync,
            Some(2),
        ),
        (
            "a plan behind a canceled one",
            |world| {
                world.upload("ana", 2);
                let [_, second] = [(); 2].map(|()| world.planned("ana", Goal::Configuration));
                world.run("ana", |edit| review::cancel(edit, second)).unwrap();
            },
            WaitingForApproval,
            Some(1),
        ),
        (
            "a revert",
            |world| {
                world.upload("ana", 2);
                world.converge(Goal::Configuration);
                revert(world);
            },
            OutOfSync,
            Some(1),
        ),
        (
            "a revert of a revert",
            |world| {
                world.upload("ana", 2);
                world.converge(Goal::Configuration);
                revert(world);
                revert(world);
            },
            InSync,
            Some(2),
        ),
        ("a destroy", |world| _ = world.converge(Goal::Nothing), OutOfSync, None),
        (
            "a failed apply, and a rejected plan after it",
            |world| {
                world.upload("ana", 2);
                let id = world.planned("ana", Goal::Configuration);
                world.approve("root", id).and_then(|()| world.start(id)).unwrap();
                world.end(Ending::stopped(Written::first(1), Status::Failed, Vec::new()));
                let id = world.planned("ana", Goal::Configuration);
                world.reject(id).unwrap();
            },
            Failing,
            Some(1),
        ),
        (
            "an outage",
            |world| {
                world.change(SYSTEM, |edit| drift::record(edit, drift::Sighting::Unreadable("away".into())));
            },
            Failing,
            Some(1),
        ),
    ];
    for (name, story, status, version) in cases {
        let mut world = applied();
        story(&mut world);
        let (standing, applied) = (world.standing(), world.workspace.applied.as_ref());
        assert_eq!(
            (standing.status, applied.and_then(|applied| applied.inputs.config_version)),
            (status, version),
            "{name}"
        );
        assert_eq!(standing.reason.is_some(), matches!(status, Failing | OutOfSync | WaitingForApproval), "{name}");
    }
}

/// Puts the workspace under a policy that freezes it up to the end of this day.
fn cover(world: &mut World, revision: Option<Uuid>, day: &str) {
    let freezes = vec![freeze::Window { from: None, to: day.into(), zone: "UTC".into(), reason: String::new() }];
    let cover = policy::Cover { policy: "p".into(), revision, freezes, is_spot_freeze: false };
    world.change("root", |edit| drop(judgment::set_cover(edit, "p", Some(cover))));
}

#[test]
fn each_gate_refuses_with_its_own_code() {
    type Obstacle = fn(&mut World, PlanId);
    let cases: [(Obstacle, Option<&str>); 8] = [
        (|_, _| {}, None),
        (|world, _| cover(world, Some(Uuid::nil()), "1969-12-31"), Some("policy_pending")),
        (|world, _| cover(world, None, "1970-01-01"), Some("frozen")),
        (|world, id| world.reject(id).unwrap(), Some("wrong_status")),
        (|world, _| world.set(|settings| settings.required_approvals = 2), Some("approval_required")),
        (|world, _| world.run("ana", |edit| lock::take(edit, "Release".into())).unwrap(), Some("workspace_locked")),
        (
            |world, _| {
                let rival = world.planned("ana", Goal::Configuration);
                world.approve("root", rival).and_then(|()| world.start(rival)).unwrap();
            },
            Some("workspace_locked"),
        ),
        (|world, _| world.set_variable("ana", 1), Some("plan_stale")),
    ];
    for (obstacle, code) in cases {
        let mut world = applied();
        let id = world.planned("ana", Goal::Configuration);
        world.approve("root", id).unwrap();
        obstacle(&mut world, id);
        let viewer = Actor::new("vic".into(), vec![Grant { role: Role::Viewer, workspaces: "*".into() }]);
        assert!(
            gates::may_apply(
                &world.workspace,
                world.plan(id),
                &Surroundings::default(),
                Applier::Person(&viewer),
                Timestamp::UNIX_EPOCH
            )
            .is_err()
        );
        assert_eq!(world.start(id).err().map(|refusal| refusal.code()), code);
    }
}

#[test]
fn only_an_ordinary_plan_without_a_caution_applies_itself() {
    for (goal, warning, status) in [
        (Goal::Configuration, None, Status::Applying),
        (Goal::Configuration, Some(Code::StrayLeft), Status::Applying),
        (Goal::Configuration, Some(Code::RedoesRevertedChange), Status::Approved),
        (Goal::Configuration, Some(Code::VariableNotRepeated), Status::Approved),
        (Goal::Nothing, None, Status::Approved),
    ] {
        let mut world = applied();
        world.set(|settings| (settings.required_approvals, settings.auto_apply) = (0, AutoApply::Always));
        let id = world.request("ana", goal, None).unwrap();
        world.make(id, false, Vec::from_iter(warning.map(|code| Diagnostic::warning(code, "")))).unwrap();
        assert_eq!(world.plan(id).status, status, "{goal:?} {warning:?}");
        assert_eq!(world.start(id).is_ok(), status == Status::Approved, "a person may still apply it");
    }
}

#[test]
fn a_waiting_plan_of_git_is_made_again_unless_a_person_ended_it() {
    type Interruption = fn(&mut World, PlanId);
    // What happens to the waiting plan; how many plans are then queued, and whether they wait to be seen.
    let cases: [(&str, Interruption, &[bool]); 9] = [
        ("a setting", |world, _| world.set(|settings| settings.ignore = vec!["a".into()]), &[false]),
        ("a setting with no bearing", |world, _| world.set(|settings| settings.required_approvals = 2), &[]),
        ("a variable", |world, _| world.set_variable("ana", 1), &[false]),
        ("a push", |world, _| world.push(3), &[false]),
        ("a destroy", |world, _| _ = world.converge(Goal::Nothing), &[true]),
        ("an apply of the same", |world, _| _ = world.converge(Goal::Configuration), &[]),
        ("a restore", |world, _| world.run(SYSTEM, lock::take_after_restore).unwrap(), &[]),
        (
            "a rejection",
            |world, id| {
                world.reject(id).unwrap();
                world.set_variable("ana", 1);
            },
            &[],
        ),
        (
            "a cancel",
            |world, id| {
                world.run("ana", |edit| review::cancel(edit, id)).unwrap();
                world.set_variable("ana", 1);
            },
            &[],
        ),
    ];
    for (name, interruption, expected) in cases {
        let mut world = World::new(from_git());
        world.push(2);
        let id = world.workspace.latest_plan.unwrap();
        world.make(id, false, Vec::new()).unwrap();
        interruption(&mut world, id);
        let queued = world.plans.iter().filter(|plan| plan.status == Status::Queued);
        assert_eq!(queued.map(|plan| plan.review_first).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn an_edit_counts_for_self_approval_until_it_is_applied() {
    for (given, may_approve) in [(None, true), (Some(9), false)] {
        let mut world = applied();
        world.set(|settings| settings.allow_self_approval = false);
        world.set_variable("ana", 1);
        let id = world.request("ben", Goal::Configuration, given).unwrap();
        world.make(id, false, Vec::new()).unwrap();
        assert_eq!(world.approve("ana", id), Err(Refusal::SelfApproval));
        world.carry_out(id);
        let next = world.planned("ben", Goal::Configuration);
        assert_eq!(world.approve("ana", next).is_ok(), may_approve, "{given:?}");
    }
}

#[test]
fn a_reverted_value_is_known_until_it_is_written_again() {
    let write = |path: &str, before: Option<&str>, after: Option<&str>| Change {
        key: Scope::of_datacenter("dc1").key(path),
        action: Action::Update,
        resource: None,
        moved_from: None,
        before: before.map(Content::from),
        after: after.map(Content::from),
        drift: false,
        sensitive: false,
        layer: None,
        turn: Some(0),
    };
    let (bad, deleted) = (write("a", Some("good"), Some("bad")), write("b", Some("kept"), None));
    let mut reverted = Reverted::default();
    reverted.remember(PlanId(Uuid::nil()), &[&bad, &deleted], &[&write("a", Some("bad"), Some("good"))]);
    let warns = |reverted: &Reverted, change: &Change| !reverted.warnings(std::slice::from_ref(change)).is_empty();
    assert!(warns(&reverted, &bad) && warns(&reverted, &deleted));
    assert!(!warns(&reverted, &write("a", None, Some("other"))) && !warns(&reverted, &write("c", None, Some("bad"))));
    reverted.forget(&[&bad]);
    assert!(!warns(&reverted, &bad) && warns(&reverted, &deleted));
}
