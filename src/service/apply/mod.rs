//! The apply protocol. `docs/guarantees.md` says what it promises, and why each step is there.
//!
//! 1. Lease: `start`.
//! 2. Fence: `fence`.
//! 3. Preflight, 4. batches and 5. doubt: `run`.
//! 6. Finish: `finish`.

mod fence;
mod finish;
mod run;
mod start;

pub(super) use fence::{read_markers, state_behind};
pub(super) use start::check_unclaimed;
