//! Seeded sequences in which readers come and go, and their source falls silent, while plans are made and applied.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::domain::apply::blocker::Blocker;
use crate::domain::plan::readers::{StoredSurvey, Survey};
use crate::domain::plan::resurvey;
use crate::model::AutoApply;
use crate::readers::{Effect, Impact};

/// Here every plan breaks each reader that there is.
#[derive(Default)]
struct Source {
    readers: BTreeSet<String>,
    last_known: BTreeSet<String>,
    is_silent: bool,
}

#[derive(Default)]
struct Tally {
    written: usize,
    stopped_at_apply: usize,
    applied_after_answer: usize,
    broke_on_request: usize,
}

impl Source {
    fn survey(&mut self) -> StoredSurvey {
        if !self.is_silent {
            self.last_known = self.readers.clone();
        }
        let impact = |name: &String| Impact {
            name: name.clone(),
            instances: None,
            effect: Effect::Blocks,
            paths: BTreeSet::new(),
            reason: String::new(),
            quotes_value: false,
            already_broken: false,
            witness: None,
        };
        let unanswered = Vec::from_iter(self.is_silent.then(|| "the source".to_owned()));
        StoredSurvey {
            survey: Survey { impacts: self.last_known.iter().map(impact).collect(), unanswered },
            blob: blob(0),
        }
    }
}

#[test]
fn no_apply_breaks_a_reader_that_nobody_has_accepted() {
    let mut tally = Tally::default();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let auto_apply = if seed % 2 == 0 { AutoApply::Always } else { AutoApply::Off };
        let mut world = World::new(Settings { auto_apply, required_approvals: rng.u32(..2), ..Settings::default() });
        world.upload("ana", 1);
        let mut source = Source::default();
        // The readers that each plan showed as broken when it was made.
        let mut shown = BTreeMap::new();
        for step in 0..120 {
            let at = format!("seed {seed}, step {step}");
            let was_applying = world.workspace.apply.as_ref().map(|apply| apply.plan);
            // Many steps are refused, which is as much a part of the test.
            let _ = act(&mut world, &mut source, &mut shown, &mut tally, &mut rng, &at);
            if let Some(apply) = world.workspace.apply.as_ref().filter(|apply| Some(apply.plan) != was_applying) {
                let plan = world.plan(apply.plan);
                let waits_for_nothing = plan.kind.goal().is_narrow() || !plan.readers.are_unknown;
                assert!(apply.by != SYSTEM || (waits_for_nothing && !plan.break_readers), "{at}: it applied itself");
            }
        }
    }
    let Tally { written, stopped_at_apply, applied_after_answer, broke_on_request } = tally;
    let counts = [written, stopped_at_apply, applied_after_answer, broke_on_request];
    assert!(counts.iter().all(|count| *count > 10), "some case was hardly met: {counts:?}");
}

fn act(
    world: &mut World,
    source: &mut Source,
    shown: &mut BTreeMap<PlanId, BTreeSet<String>>,
    tally: &mut Tally,
    rng: &mut Rng,
    at: &str,
) -> Result<(), Refusal> {
    let open = world.plans.iter().rfind(|plan| plan.status.is_open()).cloned();
    let applying = world.workspace.apply.as_ref().map(|apply| world.plan(apply.plan).clone());
    match (rng.u8(..16), open, applying) {
        (0, ..) => _ = source.readers.insert(rng.u8(..3).to_string()),
        (1, ..) => source.readers.clear(),
        (2, ..) => source.is_silent = !source.is_silent,
        (3..=5, ..) => {
            let goal = match rng.u8(..5) {
                0 => Goal::Before(world.workspace.revertible(None)?),
                1 => Goal::Overrides,
                _ => Goal::Configuration,
            };
            let break_readers = rng.u8(..3) == 0;
            let break_glass = goal == Goal::Overrides && rng.bool();
            let id = world.run("ana", |edit| {
                planning::queue(
                    edit,
                    Plan { break_readers, break_glass, ..planning::draft(edit, Kind::Requested(goal)) },
                )
            })?;
            world.make_with_survey(id, false, Vec::new(), Some(source.survey()))?;
            shown.insert(id, source.last_known.clone());
            let is_allowed = break_readers || break_glass || matches!(goal, Goal::Before(_));
            assert_eq!(world.plan(id).status == Status::Errored, !is_allowed && !source.last_known.is_empty(), "{at}");
        }
        (6 | 7, Some(plan), _) => world.approve("ben", plan.id)?,
        (8, Some(plan), _) => {
            let refused = world.start(plan.id).err();
            assert!(
                !matches!(refused, Some(Refusal::Blocked(Blocker::ReadersUnknown))),
                "{at}: a person was held back"
            );
        }
        (9..=11, Some(plan), _) if resurvey::is_due(&plan) => {
            source.is_silent = false;
            world.run(SYSTEM, |edit| resurvey::take_late_answer(edit, plan.id, source.survey(), Default::default()))?;
            if plan.waits_its_turn {
                world.run(SYSTEM, |edit| apply::start(edit, plan.id, &Surroundings::default(), Applier::AutoApply))?;
                tally.applied_after_answer += 1;
            }
        }
        (12.., _, Some(plan)) => {
            let stored = source.survey();
            if resurvey::is_news_at_apply(&plan, &stored.survey)
                && let Some(ending) = world.run(SYSTEM, |edit| resurvey::take_at_apply(edit, plan.id, stored))?
            {
                tally.stopped_at_apply += 1;
                world.end(ending);
                return Ok(());
            }
            let broken = &source.last_known;
            let is_accepted = plan.break_readers && broken.is_subset(&shown[&plan.id]);
            assert!(broken.is_empty() || is_accepted || plan.break_glass || plan.kind.reverts().is_some(), "{at}");
            tally.broke_on_request += usize::from(is_accepted && !broken.is_empty());
            tally.written += 1;
            world.end(Ending::applied(Written::first(1)));
        }
        _ => {}
    }
    Ok(())
}
