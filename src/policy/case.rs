//! What a policy's checks are given, and the breaches that they find.

use jiff::Timestamp;

use crate::domain::Kind;
use crate::model::{Change, Code, Diagnostic, Key, Limits, Place, PolicySeverity, Severity};
use crate::readers::Impact;

/// For each policy and severity. One mistake can repeat for 100,000 keys.
const MOST_SHOWN: usize = 100;

/// What any check needs.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub limits: &'a Limits,
    pub out_of_time: &'a dyn Fn() -> bool,
}

/// A plan, as far as a policy may know it.
pub struct Case<'a> {
    pub workspace: &'a str,
    pub kind: Kind,
    pub created_at: Timestamp,
    pub changes: &'a [Change],
    pub readers: &'a [Impact],
    /// For a key that is sensitive although its change does not say so.
    pub hides: &'a dyn Fn(&Key) -> bool,
    pub place_of: &'a dyn Fn(&Key) -> Option<Place>,
}

/// The breaches of one policy: all are counted, and the first are worded.
#[derive(Default)]
pub struct Breaches {
    pub errors: usize,
    pub warnings: usize,
    shown: Vec<Diagnostic>,
    only_warns: bool,
}

impl Breaches {
    pub(super) fn new(only_warns: bool) -> Self {
        Self { only_warns, ..Self::default() }
    }

    pub fn into_diagnostics(mut self, policy: &str) -> Vec<Diagnostic> {
        for (severity, count) in [(Severity::Error, self.errors), (Severity::Warning, self.warnings)] {
            if count > MOST_SHOWN {
                let summary = format!("and {} more breaches of the policy {policy:?}", count - MOST_SHOWN);
                self.shown.push(Diagnostic { severity, ..violation(summary) });
            }
        }
        self.shown
    }

    pub(super) fn add(&mut self, severity: PolicySeverity, word: impl FnOnce() -> Diagnostic) {
        let (severity, count) = match severity == PolicySeverity::Error && !self.only_warns {
            true => (Severity::Error, &mut self.errors),
            false => (Severity::Warning, &mut self.warnings),
        };
        *count += 1;
        if *count <= MOST_SHOWN {
            self.shown.push(Diagnostic { severity, ..word() });
        }
    }
}

pub(super) fn violation(summary: String) -> Diagnostic {
    Diagnostic::error(Code::PolicyViolation, summary)
}
