//! The pages that belong to no workspace.

pub mod audit;
pub mod clusters;
pub mod repositories;
pub mod tokens;

use maud::{Markup, html};

fn heading(title: &str, about: &str) -> Markup {
    html! { header.page { h1 { (title) } p.muted { (about) } } }
}

/// What stands in a field for a secret, which is never sent back.
fn secret_placeholder(is_set: bool) -> &'static str {
    if is_set { "Kept, unless you type another" } else { "" }
}
