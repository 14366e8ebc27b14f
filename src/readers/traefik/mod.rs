//! Traefik's KV provider: what it will make of a set of keys, and the order in which to write them.

mod check;
mod loaded;
mod order;
mod routes;
mod rule;
mod schema;
mod tree;
mod values;

pub use loaded::{Loaded, Shown, compare, is_shown};
pub use order::{is_ordered, oversized, safe_order, units};
pub use schema::may_stand_alone;
pub use tree::{Entry, Kind, Problem};

use crate::model::{Prefix, Scope};

/// All that a Traefik with this root reads.
pub fn prefix(home: &Scope, root: &str) -> Prefix {
    home.prefix(format!("{root}/"))
}

/// All that is wrong with the keys under Traefik's root, before a change and after it.
pub fn check<'a>(before: Vec<Entry<'a>>, after: Vec<Entry<'a>>) -> [Vec<Problem>; 2] {
    let roots = [before, after].map(|entries| tree::build(entries.into_iter()));
    let mut problems =
        roots.each_ref().map(|root| check::fields(root).into_iter().chain(routes::problems(root)).collect::<Vec<_>>());
    let [known, named] = roots.each_ref().map(routes::entry_points);
    if !known.is_empty() {
        let new = named.into_iter().filter(|(name, _)| !known.contains_key(name));
        let doubt = "names an entry point that no router has named so far, and kvplan cannot see whether it exists";
        problems[1].extend(new.map(|(_, field)| field.problem(Kind::Doubt, doubt)));
    }
    problems
}
