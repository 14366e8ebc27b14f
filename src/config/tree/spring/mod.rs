//! Spring Boot's rules for a tree with `profiles`: which documents count, and what a later one replaces.

mod name;
mod overlay;
mod profiles;
mod settings;

pub use overlay::Overlay;
pub use profiles::Activation;
pub use settings::may_choose_profiles;
