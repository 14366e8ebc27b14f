//! Renaming a workspace, and what is left of one that is deleted.
//!
//! The promise: neither writes to Consul, nor loses an applied plan. After a rename, every policy that covered the
//! workspace still does, and every stage that waited for it still waits.

use jiff::Timestamp;

use super::FormerName;
use crate::domain::policy::Cover;
use crate::domain::{Actor, Edit, Event, Plan, Refusal, Settings, Workspace};
use crate::model::{Globs, Status, VerificationStatus};

impl Workspace {
    pub fn name_at(&self, time: Timestamp) -> &str {
        self.former_names.iter().find(|former| time < former.until).map_or(&self.name, |former| &former.name)
    }

    /// Deleting it in the middle of a canary would leave the instances with different values, and nobody to revert them.
    pub fn check_no_steps_under_way(&self) -> Result<(), Refusal> {
        match self.delivery.as_ref().and_then(|delivery| Some((delivery.plan, delivery.jobs.first()?))) {
            Some((plan, job)) if self.is_being_verified() => Err(Refusal::StepsUnderWay { plan, job: job.clone() }),
            _ => Ok(()),
        }
    }

    /// What stays on record when it is deleted: enough to show its plans, and to go on hiding what was sensitive.
    pub fn remains(&self, now: Timestamp) -> Self {
        let Settings { cluster, sensitive, required_approvals, allow_self_approval, .. } = self.settings.clone();
        Self {
            settings: Settings { cluster, sensitive, required_approvals, allow_self_approval, ..Settings::default() },
            former_names: self.former_names.clone(),
            deleted_at: Some(now),
            inheritance: self.inheritance,
            has_given_keys_away: self.has_given_keys_away,
            ..Self::new(self.id, self.name.clone(), self.created_at)
        }
    }
}

impl Plan {
    /// What stays on record when its workspace is deleted. A plan that never wrote leaves nothing.
    pub fn remains(mut self) -> Option<Self> {
        if !matches!(self.status, Status::Applied | Status::Failed) {
            return None;
        }
        self.is_of_deleted_workspace = true;
        self.rollout = None;
        self.journal = None;
        self.inputs.variables = None;
        self.inputs.own_variables = None;
        if let Some(verification) = &mut self.verification
            && verification.status == VerificationStatus::Running
        {
            verification.status = VerificationStatus::Inconclusive;
            verification.reason = Some("the workspace was deleted".to_owned());
        }
        Some(self)
    }
}

/// `before` cover the old name, and `after` the new one.
pub fn check_sheds_no_policy(before: &[Cover], after: &[Cover], now: Timestamp) -> Result<(), Refusal> {
    let is_shed = |old: &&Cover| !old.is_ended_freeze(now) && after.iter().all(|new| new.policy != old.policy);
    before.iter().find(is_shed).map_or(Ok(()), |shed| Err(Refusal::ShedsPolicy(shed.policy.clone())))
}

/// For a deletion that leaves the keys in Consul. Any other workspace of the team could then take them over.
pub fn check_leaves_no_policy_behind(workspace: &Workspace, actor: &Actor, now: Timestamp) -> Result<(), Refusal> {
    if workspace.team.is_none() || actor.may_run_server().is_ok() {
        return Ok(());
    }
    let cover = workspace.policies.iter().find(|cover| !cover.is_ended_freeze(now));
    cover.map_or(Ok(()), |cover| Err(Refusal::LeavesPolicyBehind(cover.policy.clone())))
}

/// If its configuration reads the name, the keys that it declares may be others now, and a person must see that plan.
pub fn rename(edit: &mut Edit, name: &str, config_reads_name: bool) {
    let workspace = &mut edit.workspace;
    let from = std::mem::replace(&mut workspace.name, name.to_owned());
    workspace.former_names.push(FormerName { name: from.clone(), until: edit.now });
    if config_reads_name {
        workspace.generation += 1;
        workspace.renamed_at = workspace.generation;
    }
    edit.rename_plans();
    edit.record(Event::Renamed { from });
}

/// Another workspace's `after`, so that it waits for `to` wherever it has waited for `from`.
pub fn following(after: &[String], from: &str, to: &str) -> Vec<String> {
    let names = |entry: &String, name: &str| Globs::new([entry]).is_ok_and(|glob| glob.matches(name));
    let mut followed = Vec::from_iter(after.iter().map(|entry| if entry == from { to } else { entry }.to_owned()));
    if after.iter().any(|entry| names(entry, from)) && !followed.iter().any(|entry| names(entry, to)) {
        followed.push(to.to_owned());
    }
    followed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_stage_goes_on_waiting_for_a_renamed_workspace() {
        for (after, expected) in [
            ("staging-a", "test-a"),
            ("dev staging-*", "dev staging-* test-a"),
            ("*-a", "*-a"),
            ("staging-a staging-*", "test-a staging-*"),
            ("dev", "dev"),
        ] {
            let after = Vec::from_iter(after.split(' ').map(str::to_owned));
            assert_eq!(following(&after, "staging-a", "test-a").join(" "), expected);
        }
    }
}
