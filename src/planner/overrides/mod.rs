//! Overrides: the plans that make and end them, and how every other plan respects them.

pub mod expiry;
mod instructions;
mod respect;
#[cfg(test)]
mod tests;

pub use instructions::{Instruction, Order, carry_out, check_instructions};
pub(super) use respect::{as_declared, held_under, standing};

use crate::model::{Action, Address, Content};
use crate::planner::text::quoted;

const LONGEST_VALUE_QUOTED: usize = 200;

/// The owner of a key that only an override holds.
fn owner() -> Address {
    Address::new("override")
}

fn write_for(live: Option<&Content>, wanted: Option<&Content>) -> Option<Action> {
    match (live, wanted) {
        _ if live == wanted => None,
        (None, _) => Some(Action::Create),
        (_, None) => Some(Action::Delete),
        _ => Some(Action::Update),
    }
}

fn in_words(content: &Content) -> String {
    match content.text() {
        Some(text) if text.len() <= LONGEST_VALUE_QUOTED => quoted(text),
        _ => format!("a value of {} bytes", content.bytes.len()),
    }
}
