//! What a fetch of a workspace's branch does to it.

use crate::domain::plan::planning;
use crate::domain::{Commit, Edit, Event, Kind, Refusal, SourceStatus};
use crate::model::{Code, Diagnostic};

/// The branch's head holds a valid configuration, which is saved already. `is_new` says whether that made a version.
pub fn record_head(edit: &mut Edit, head: Commit, is_new: bool) -> Result<(), Refusal> {
    let old = std::mem::take(&mut edit.workspace.source_status);
    edit.workspace.source_status.commit = Some(head.clone());
    if is_first_commit(&old, &head) && !edit.workspace.reach.has_teams_source {
        edit.workspace.vouch_for_config();
    }
    if is_new || old.commit.is_none() {
        let mut plan = planning::draft(edit, Kind::Push);
        plan.inputs.commit = Some(head);
        planning::queue(edit, plan)?;
    }
    Ok(())
}

/// Those who wrote the commits behind the newest version count as its editors.
pub fn record_authors(edit: &mut Edit, authors: impl IntoIterator<Item = String>) {
    let generation = edit.workspace.generation;
    edit.workspace.editors.extend(authors.into_iter().map(|author| (author, generation)));
}

/// `head` is `None` if the fetch itself failed. The last good configuration stays.
pub fn record_failure(edit: &mut Edit, head: Option<Commit>, errors: Vec<Diagnostic>) {
    let old = &edit.workspace.source_status;
    let awaits_first_commit = head.as_ref().map_or(old.awaits_first_commit, |head| is_first_commit(old, head));
    let commit = head.clone().or(old.commit.clone());
    let new = SourceStatus { commit, errors, rechecks_modules: false, awaits_first_commit };
    // A forge that stays away words its absence differently from try to try, and is announced once.
    let was_away = old.errors.iter().any(|error| error.code == Code::SourceFailed);
    let is_news = if head.is_some() { (&new.commit, &new.errors) != (&old.commit, &old.errors) } else { !was_away };
    edit.workspace.source_status = new;
    if is_news {
        edit.record(Event::SourceFailed(head));
    }
}

/// Outside a team, only an admin on `*` can set a source, so the commit that it is then at counts as theirs.
fn is_first_commit(status: &SourceStatus, head: &Commit) -> bool {
    status.commit.as_ref().is_none_or(|seen| status.awaits_first_commit && seen.id == head.id)
}
