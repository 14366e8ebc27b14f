//! The HCL language as Terraform has it: syntax, values, expressions and functions. It knows nothing of Consul.

mod constraint;
mod context;
mod convert;
pub mod data;
mod error;
mod evaluate;
mod files;
mod functions;
mod number;
mod operators;
pub mod path;
mod print;
mod scope;
mod source;
pub mod syntax;
mod unify;
mod value;

pub use constraint::type_constraint;
pub use context::{Context, Surroundings};
pub use convert::convert;
pub use error::{Error, Result, suggestion};
pub use files::{FileSystem, Pattern, not_sent};
#[cfg(test)]
pub use functions::function_names;
pub use functions::{check_call, may_read_files, reads_files};
pub use number::Number;
pub use print::{quoted, to_json};
pub use scope::Binding;
pub use scope::NoVariables;
pub use scope::Scope;
pub use source::{Source, Span};
pub use value::Type;
pub use value::{Data, Mark, Name, Value, normalized};
