//! The formats that keys are declared in. An upload becomes a `Document`, which compiles, and then declares.

mod compiled;
mod data;
mod download;
mod exported;
mod fields;
mod flat;
mod graph;
mod inputs;
mod paths;
mod report;
mod setup;
mod sops;
pub mod terraform;
mod terraform_document;
#[cfg(test)]
mod tests;
mod tree;
mod upload;

pub use compiled::{Compiled, compile, compile_in_time};
pub use data::json::canonical as canonical_json;
pub use data::typed::read as read_data;
pub use download::marks::LOST_MARK;
pub use download::masked::{Masked, MaskedFile, Original};
pub use download::{export, redacted_json, to_json};
pub use exported::Exported;
pub use flat::kv_edit::with_key;
pub use graph::{Graph, GraphNode};
pub use inputs::Inputs;
pub use paths::is_clutter;
pub use setup::{SetupFile, write_setup};
pub use sops::{Secrets, Sops};
pub use terraform::{Foreseen, Margin, Rehearsal, is_terraform_file};
pub use terraform_document::{is_equal_but_for_commits, resolve_modules};
pub use upload::archive::{is_archive, unpack};
pub use upload::selection::Selection;
pub use upload::{Rejection, from_files, from_json};
