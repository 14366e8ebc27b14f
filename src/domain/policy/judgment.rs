//! What the policies have made of a plan, and what a change of policy does to the plans that are open.

use std::collections::BTreeMap;

use super::{Cover, Demand, Judgment};
use crate::domain::{Edit, Event, Plan, PlanId, Refusal, Settings, Workspace};
use crate::model::{Code, Diagnostic, Status};

/// What all of a workspace's policies have made of a plan.
#[derive(Default)]
pub struct Judged {
    /// In order of the policies' names.
    pub judgments: Vec<Judgment>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Judged {
    pub fn has_failed(&self) -> bool {
        has_failed(&self.judgments)
    }
}

impl Plan {
    pub fn breaks_policy(&self) -> bool {
        has_failed(&self.judgments)
    }

    pub fn violations(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.code == Code::PolicyViolation)
    }

    /// The approvals that count, from those who were in the group when they gave them.
    pub fn approvals_from(&self, group: &str, settings: &Settings) -> usize {
        let members = self.approvals.iter().filter(|approval| approval.groups.iter().any(|own| own == group));
        members.filter(|approval| self.counts(approval, settings)).count()
    }

    /// Each group whose approval is missing, with how many.
    pub fn lacking_groups(&self, settings: &Settings) -> BTreeMap<&str, usize> {
        let mut lacking = BTreeMap::new();
        for Demand { group, count, .. } in self.judgments.iter().flat_map(|judgment| &judgment.demands) {
            let most: &mut usize = lacking.entry(&**group).or_default();
            *most = (*most).max(count.saturating_sub(self.approvals_from(group, settings)));
        }
        lacking.retain(|_, count| *count > 0 && !self.needs_no_approval());
        lacking
    }

    /// "1 from the group "dba" and 2 from the group "sre"", or the like.
    pub fn lacking_groups_in_words(&self, settings: &Settings) -> Option<String> {
        let lacking = self.lacking_groups(settings).into_iter();
        let words: Vec<_> = lacking.map(|(group, count)| format!("{count} from the group {group:?}")).collect();
        (!words.is_empty()).then(|| words.join(" and "))
    }

    /// Neither can wait: one breaks the glass, and the other undoes harm that was measured.
    pub fn passes_freezes(&self) -> bool {
        self.break_glass || self.kind.is_recovery()
    }
}

/// Whether these are judgments by exactly the policies that cover the workspace now.
pub fn are_current(judgments: &[Judgment], workspace: &Workspace) -> bool {
    judgments.iter().map(|judgment| judgment.revision).eq(workspace.policies.iter().filter_map(|cover| cover.revision))
}

pub fn is_due(workspace: &Workspace, plan: &Plan) -> bool {
    plan.status.is_open() && !are_current(&plan.judgments, workspace)
}

/// Puts the workspace under a policy, or with `None` takes it out. Returns the plans that may have to be judged again.
pub fn set_cover(edit: &mut Edit, policy: &str, cover: Option<Cover>) -> Vec<PlanId> {
    let covers = &mut edit.workspace.policies;
    covers.retain(|old| old.policy != policy);
    covers.extend(cover);
    covers.sort_by(|a, b| a.policy.cmp(&b.policy));
    edit.record(Event::PoliciesChanged);
    let mut due = edit.plans_where(|plan| is_due(&edit.workspace, plan));
    due.extend(edit.workspace.previews.values().filter_map(|preview| preview.plan));
    due.iter().for_each(|id| edit.record(Event::JudgmentDue(*id)));
    due
}

/// Replaces an open plan's judgments. It starts no apply, since nobody has approved anything just now.
pub fn replace(edit: &mut Edit, id: PlanId, judged: Judged) -> Result<(), Refusal> {
    let settings = edit.workspace.settings.clone();
    let plan = edit.plan_mut(id)?;
    plan.diagnostics.retain(|diagnostic| diagnostic.code != Code::PolicyViolation);
    add(plan, judged);
    let (was, due) = match plan.status {
        was if plan.is_stopped() => (was, Status::Errored),
        was if plan.kind.is_speculative() => (was, was),
        was => (was, plan.status_by_approvals(&settings)),
    };
    if due != was {
        edit.move_to(id, due)?;
    }
    edit.record(Event::JudgedAgain { plan: id, was });
    Ok(())
}

pub(in crate::domain) fn add(plan: &mut Plan, Judged { judgments, diagnostics }: Judged) {
    plan.judgments = judgments;
    plan.diagnostics.extend(diagnostics);
    plan.diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
}

fn has_failed(judgments: &[Judgment]) -> bool {
    judgments.iter().any(|judgment| judgment.errors > 0)
}
