//! Keeps a folder's writes in one transaction, so that no reader sees a new password beside an old user.
//!
//! A plan orders its writes so that those of a folder are neighbours, and its apply makes no cut between them.

use std::cmp::Reverse;

use super::Capacity;
use crate::model::{Action, Change};
use crate::readers::traefik;

/// Where a write goes among those of its stage. A folder with writes in two stages can only be whole at their border,
/// and the largest such folder lies nearest to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Start(Reverse<AtBorder<'a>>),
    Middle { datacenter: &'a str, first_of_folder: usize },
    End(AtBorder<'a>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AtBorder<'a> {
    datacenter: &'a str,
    precedence: Reverse<usize>,
}

/// The place of each of `writes`, whose `stages` sort in the order in which they are sent.
pub fn places<'a>(writes: &[&'a Change], stages: &[impl Ord], capacity: Capacity) -> Vec<Place<'a>> {
    let datacenter_of = |index: usize| writes[index].key.scope.datacenter();
    let alone = |index| Place::Middle { datacenter: datacenter_of(index), first_of_folder: index };
    let mut places: Vec<Place<'a>> = (0..writes.len()).map(alone).collect();
    for (position, folder) in folders_that_fit(writes, capacity).into_iter().enumerate() {
        let own_stages = folder.iter().map(|index| &stages[*index]);
        let first_stage = own_stages.clone().min();
        let last_stage = own_stages.max();
        let at_border = AtBorder { datacenter: datacenter_of(folder[0]), precedence: Reverse(position) };
        for index in folder.iter().copied() {
            places[index] = if first_stage == last_stage {
                alone(folder[0])
            } else if Some(&stages[index]) == last_stage {
                Place::Start(Reverse(at_border))
            } else {
                Place::End(at_border)
            };
        }
    }
    places
}

/// The numbers of `writes`, which are by turn, after which a batch may end. What lies between two fits `capacity`.
pub fn possible_ends(writes: &[&Change], capacity: Capacity) -> Vec<usize> {
    let folders = folders_that_fit(writes, capacity);
    let mut is_tied_to_previous = vec![false; writes.len() + 1];
    for [earlier, later] in folders.iter().flat_map(|folder| folder.array_windows()) {
        is_tied_to_previous[*later] = *later == earlier + 1;
    }
    // Where the order has put other writes amid those that belong together, they are whole only if the others fit too.
    for folder in traefik::units(writes).into_iter().chain(folders) {
        let mut span = folder[0]..folder[folder.len() - 1] + 1;
        while is_tied_to_previous[span.start] {
            span.start -= 1;
        }
        while is_tied_to_previous[span.end] {
            span.end += 1;
        }
        if capacity.holds(writes[span.clone()].iter().copied()) {
            is_tied_to_previous[span.start + 1..span.end].fill(true);
        }
    }
    (1..=writes.len()).filter(|end| !is_tied_to_previous[*end]).collect()
}

/// The outermost folders whose writes fit one transaction, largest first, each as ascending indexes into `writes`.
/// Deletes count apart from the other writes. After them come the keys that lie directly in a folder that is too large.
/// The keys of Traefik's objects have an order of their own, and are left out.
fn folders_that_fit(writes: &[&Change], capacity: Capacity) -> Vec<Vec<usize>> {
    let fits = |indexes: &[usize]| capacity.holds(indexes.iter().map(|index| writes[*index]));
    let root_of = |index: usize| (writes[index].action == Action::Delete, &writes[index].key.scope);
    let mut sorted: Vec<usize> = (0..writes.len()).filter(|index| !traefik::is_ordered(&writes[*index].key)).collect();
    sorted.sort_by_key(|index| (root_of(*index), &writes[*index].key.path));

    let mut whole = Vec::new();
    let mut remainders = Vec::new();
    // Each folder, with the length of its path.
    let mut pending: Vec<_> = sorted.chunk_by(|a, b| root_of(*a) == root_of(*b)).map(|root| (root, 0)).collect();
    while let Some((folder, length)) = pending.pop() {
        if fits(folder) {
            whole.push(folder.to_vec());
            continue;
        }
        let subfolder_of = |index: usize| writes[index].key.path[length..].split_once('/').map(|(name, _)| name);
        let mut own_keys = Vec::new();
        for part in folder.chunk_by(|a, b| subfolder_of(*a) == subfolder_of(*b)) {
            match subfolder_of(part[0]) {
                Some(name) => pending.push((part, length + name.len() + 1)),
                None => own_keys.extend(part),
            }
        }
        if !own_keys.is_empty() && fits(&own_keys) {
            remainders.push(own_keys);
        }
    }
    whole.sort_by_key(|folder| Reverse(folder.len()));
    whole.extend(remainders);
    whole.iter_mut().for_each(|folder| folder.sort_unstable());
    whole
}
