//! What a plan does to the programs that read its keys, and what that means for the plan.
//!
//! The promise: no apply breaks a known reader, unless its request allowed that and its plan showed that reader, or it
//! is a revert or breaks the glass.

use super::Plan;
use crate::domain::Blob;
use crate::model::{Code, Diagnostic, Severity};
use crate::readers::Impact;

/// The list of readers has them all.
const MOST_DIAGNOSTICS: usize = 10;
const MOST_PATHS_NAMED: usize = 3;

/// What the sources of readers have said of a plan's writes.
#[derive(Clone, Default)]
pub struct Survey {
    /// The worst come first.
    pub impacts: Vec<Impact>,
    /// Each that kept the survey from being whole, as the subject of a sentence.
    pub unanswered: Vec<String>,
}

/// A survey whose impacts have been stored.
pub struct StoredSurvey {
    pub survey: Survey,
    pub blob: Blob<Vec<Impact>>,
}

impl Plan {
    /// Whether it was made, and a policy or a reader keeps it from being applied.
    pub fn is_stopped(&self) -> bool {
        self.breaks_policy() || self.readers.is_stopped
    }

    /// The way back is always open, and so is the glass. Such a plan only warns of the readers, and ends a pause.
    pub fn is_way_out(&self) -> bool {
        self.kind.reverts().is_some() || self.break_glass
    }

    /// An override or an automatic revert ends an incident, so it waits for no source of readers.
    pub fn is_urgent(&self) -> bool {
        self.kind.goal().is_narrow() || self.kind.is_recovery()
    }

    /// Workers and connections are kept free for these. A rollout has too many plans for that.
    pub fn is_lone_override(&self) -> bool {
        self.kind.goal().is_narrow() && self.rollout.is_none() && !self.kind.is_speculative()
    }

    /// For a plan that is being made.
    pub fn would_be_stopped_by(&self, survey: &Survey) -> bool {
        !self.is_way_out() && !self.break_readers && survey.impacts.iter().any(Impact::breaks)
    }

    /// For a plan that has been made.
    pub fn is_overtaken_by(&self, survey: &Survey) -> bool {
        survey.impacts.iter().any(|impact| impact.breaks() && !self.may_break(impact))
    }

    fn may_break(&self, impact: &Impact) -> bool {
        self.is_way_out() || (self.break_readers && self.readers.shown_as_broken.contains(&impact.name))
    }

    /// Takes the survey that is made along with the plan.
    pub(in crate::domain) fn take_first_survey(&mut self, stored: StoredSurvey) {
        let broken = stored.survey.impacts.iter().filter(|impact| impact.breaks());
        self.readers.shown_as_broken = broken.map(|impact| impact.name.clone()).collect();
        self.take_survey(stored);
    }

    /// Puts what the survey says in place of what an earlier one said.
    pub(in crate::domain) fn take_survey(&mut self, StoredSurvey { survey, blob }: StoredSurvey) {
        self.readers.impacts = Some(blob);
        self.readers.is_stopped = self.is_overtaken_by(&survey);
        self.readers.are_unknown = !survey.unanswered.is_empty();
        let broken = survey.impacts.iter().filter(|impact| impact.breaks());
        let mut found = Vec::from_iter(broken.map(|impact| self.breaks_reader(impact)));
        found.sort_by_key(|diagnostic| diagnostic.severity);
        found.truncate(MOST_DIAGNOSTICS);
        found.extend(survey.unanswered.iter().map(|subject| readers_unknown(subject)));
        self.diagnostics.retain(|diagnostic| !matches!(diagnostic.code, Code::BreaksReader | Code::ReadersUnknown));
        self.diagnostics.extend(found);
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    }

    /// It holds paths and no value, so it may go to a forge.
    fn breaks_reader(&self, impact: &Impact) -> Diagnostic {
        let named =
            Vec::from_iter(impact.paths.iter().take(MOST_PATHS_NAMED).map(|path| format!("{path:?}"))).join(", ");
        let more = if impact.paths.len() > MOST_PATHS_NAMED { " and more" } else { "" };
        let error = Diagnostic::error(
            Code::BreaksReader,
            format!("the plan breaks {}, which reads {named}{more}", impact.name),
        );
        if self.may_break(impact) {
            Diagnostic { severity: Severity::Warning, ..error }
        } else if self.readers.shown_as_broken.contains(&impact.name) {
            error.detail("Mend the keys, or change the reader first. To go on all the same, ask with break_readers.")
        } else {
            error.detail(
                "That reader, or another key that it reads, has changed since the plan was made. Make a new plan.",
            )
        }
    }
}

fn readers_unknown(subject: &str) -> Diagnostic {
    Diagnostic::warning(
        Code::ReadersUnknown,
        format!("{subject} did not answer, so the plan may affect more readers than it shows"),
    )
    .detail("It was checked against the readers that were last known.")
}
