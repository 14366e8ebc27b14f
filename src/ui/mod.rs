//! What the dashboard's pages are built from. The pages themselves are with their features.

pub mod assets;
pub mod changes;
pub mod forms;
pub mod layout;
pub mod parts;
pub mod resources;
pub mod session;
pub mod visit;
pub mod workspace_names;

use crate::http::problem::Problem;

pub type Result<T> = std::result::Result<T, Problem>;
