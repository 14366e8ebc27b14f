//! The programs that read Consul's keys, and what a change does to each. Nothing here does I/O or knows the time.
//!
//! One rule holds throughout: a harmful change is never called safe. What cannot be told is [`Effect::Unknown`].

mod effect;
mod foresight;
mod keys;
pub mod nomad;
mod pattern;
mod reader;
mod template;
#[cfg(test)]
mod tests;
pub mod traefik;
mod usage;
mod witness;

pub use effect::{Effect, Impact, MOST_PATHS};
pub use foresight::impact;
pub use keys::{Changes, Keys, Privacy};
pub use reader::{Program, Reader, Task};
pub use template::{Template, TemplateSpec};
pub use usage::Usage;
#[cfg(test)]
pub use witness::Place;
pub use witness::{AffectedTask, JobKind, JobName, Witness};
