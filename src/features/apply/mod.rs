//! The apply protocol. `docs/guarantees.md` says what it promises, and why each step is there.
//!
//! 1. Lease: `edit::Locked::start_apply`.
//! 2. Fence: `fence`.
//! 3. Preflight: `run`.
//! 4. Batches: `batches`, as many at once as `in_flight` allows.
//! 5. Doubt: `run`.
//! 6. Finish: `finish`.

pub mod baseline;
pub mod batches;
pub mod fence;
pub mod finish;
pub mod in_flight;
pub mod marker_place;
pub mod markers;
pub mod run;
