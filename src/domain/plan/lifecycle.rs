//! The moves that a plan's status may make.

use crate::model::Status;
use crate::model::Status::*;

/// A status that is not on the left is final.
const MOVES: [(Status, &[Status]); 5] = [
    (Queued, &[Planning, Errored, Canceled]),
    (Planning, &[Planned, Approved, NoChanges, Errored, Stale, Canceled]),
    // An open plan errors when it breaks a policy that was saved after it was made, or a reader that was not known then.
    (Planned, &[Approved, Errored, Rejected, Stale, Canceled]),
    // Back to `planned` when the workspace comes to ask for more approvals.
    (Approved, &[Planned, Applying, Errored, Rejected, Stale, Canceled]),
    (Applying, &[Applied, Failed, Stale, Canceled]),
];

pub fn allows(from: Status, to: Status) -> bool {
    MOVES.iter().any(|(start, ends)| *start == from && ends.contains(&to))
}
