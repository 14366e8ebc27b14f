//! The vocabulary that every other module shares. It imports nothing else of the crate, and does no I/O.

mod address;
mod baseline;
mod change;
mod claims;
mod consul;
mod declaration;
mod diagnostic;
mod files;
mod limits;
mod names;
mod patterns;
pub mod retry;
mod rules;
mod state;
mod times;

pub use address::Address;
pub use baseline::Baseline;
pub use change::{Change, OutputChange, Read, Script, Written};
pub use claims::Claims;
pub use consul::content::Content;
pub use consul::cursor::Cursor;
pub use consul::key::{Key, Prefix, PrefixSet, Scope, Target, common_start};
pub use consul::live::{Entry, Live, Reader};
pub use consul::transaction::{Operation, TransactionLimits};
pub use declaration::{Declaration, DeclaredKey, Output, Outputs, Resource, SOPS_KEY, Variable, Variables, Withheld};
pub use diagnostic::{Code, Diagnostic, Place, Severity, has_errors, nearest_name};
pub use files::document::{Document, Files, Format};
pub use files::file_source::{FileKind, FileSource, files_in};
pub use files::key_lines::KeyLines;
pub use files::links::LinkedTree;
pub use files::text::decode_text;
pub use limits::{Limits, MOST_WORKSPACES};
pub use names::{
    Action, AutoApply, BlockerKind, Mode, NotificationFormat, OnDrift, OnFailure, PolicySeverity, PolicyStatus, Role,
    RolloutAction, RolloutMode, RolloutStatus, SetupAction, SetupSection, Status, SyncStatus, Syntax, VariableOrigin,
    VerificationStatus, Whitespace, first_names,
};
pub use patterns::cost::{MOST_SEARCH_STEPS, RegexCost};
pub use patterns::glob::{Globs, split_each, split_names};
pub use patterns::glob_relations::{Witness, find_name};
pub use rules::{DEFAULT_FENCE_PREFIX, Rules, newer_consul_refuses, path_problem};
pub use state::{Override, State, StateKey, StateResource, common_folder};
pub use times::{future_time, past_time};
