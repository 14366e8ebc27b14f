//! The apply protocol. `docs/guarantees.md` says what it promises, and why each step is there.
//!
//! 1. Lease: `Locked::start_apply`.
//! 2. Fence: `fence`.
//! 3. Preflight: `run`.
//! 4. Batches: `batches`, as many at once as `window` allows.
//! 5. Doubt: `run`.
//! 6. Finish: `finish`.

mod batches;
mod fence;
mod finish;
mod run;
mod window;

pub(super) use fence::{marker_missing, read_markers, state_behind};

use super::connection::Connections;
use super::editor::Editor;
use super::health::HealthReader;
use crate::store::Store;

pub struct Applying {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) connections: Connections,
    pub(super) health: HealthReader,
}
