//! The vocabulary that every other module shares. It imports nothing else of the crate, and does no I/O.

mod address;
mod baseline;
mod change;
mod claims;
mod content;
mod cursor;
mod declaration;
mod diagnostic;
mod document;
mod file_source;
mod glob;
mod key;
mod limits;
mod links;
mod live;
mod names;
pub mod retry;
mod rules;
mod state;
mod text;
mod transaction;

pub use address::Address;
pub use baseline::Baseline;
pub use change::{Change, OutputChange, Read, Script, Written};
pub use claims::Claims;
pub use content::Content;
pub use declaration::{Declaration, DeclaredKey, Output, Outputs, Resource, SOPS_KEY, Variable, Variables, Withheld};
pub use diagnostic::{Code, Diagnostic, Place, Severity, has_errors, nearest_name};
pub use document::{Document, Files, Format};
pub use file_source::{FileKind, FileSource, files_in};
pub use glob::Globs;
pub use key::{Key, Prefix, PrefixSet, Scope, Target, common_start};
pub use limits::Limits;
pub use links::LinkedTree;
pub use live::{Entry, Live, Reader};
pub use names::{
    Action, AutoApply, BlockerKind, Mode, NotificationFormat, OnDrift, OnFailure, PolicySeverity, PolicyStatus, Role,
    RolloutStatus, SetupAction, SetupSection, Status, SyncStatus, Syntax, VariableOrigin, VerificationStatus,
    Whitespace,
};
pub use rules::{DEFAULT_FENCE_PREFIX, Rules, newer_consul_refuses, path_problem};
pub use state::{Override, State, StateKey, StateResource, common_folder};
pub use text::decode_text;
pub use transaction::{Operation, TransactionLimits};
