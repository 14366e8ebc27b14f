//! The vocabulary that every other module shares. It imports nothing else of the crate, and does no I/O.

mod address;
mod baseline;
mod content;
mod declaration;
mod diagnostic;
mod document;
mod glob;
mod key;
mod limits;
mod live;
mod rules;
mod state;
mod transaction;

pub use address::Address;
pub use baseline::Baseline;
pub use content::Content;
pub use declaration::{Declaration, DeclaredKey, Output, Outputs, Resource, Variable, Variables};
pub use diagnostic::{Code, Diagnostic, Place, Severity, has_errors, nearest_name};
pub use document::{Document, Files, Format};
pub use glob::{GlobError, Globs};
pub use key::{Key, Prefix, PrefixSet, Scope, Target};
pub use limits::Limits;
pub use live::{Entry, Live, Reader};
pub use rules::{DEFAULT_FENCE_PREFIX, Rules, Whitespace, path_problem};
pub use state::{State, StateKey, StateResource};
pub use transaction::{Operation, TransactionLimits};
