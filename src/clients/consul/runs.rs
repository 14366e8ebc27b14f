//! Reads thousands of named keys in a few requests, through prefixes under which there is no other key.
//!
//! Listing names finds those prefixes, and they are remembered until another key appears under one. They only save
//! time: a key that they do not turn up is still asked for by name.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, PoisonError};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::batches::{BATCH_OPERATIONS, CONCURRENT_REQUESTS};
use super::read::{Depth, Entries, fits_url};
use super::{Client, Error};
use crate::model::{Key, Prefix, PrefixSet, common_start};

/// A shorter run is as cheap to read by name.
const SHORTEST_RUN: usize = 4;
/// Up to this many folders are listed one by one, which keeps the listing out of their neighbours.
const FEW_FOLDERS: usize = 8;

/// Keys of one scope, in order, and how far to list beneath what they have in common.
type Survey<'a> = (&'a [Key], Depth);

impl Client {
    /// The entries that prefixes turn up, and the rest of `keys`.
    pub(super) async fn read_runs(&self, mut keys: Vec<Key>) -> Result<(Entries, Vec<Key>), Error> {
        if keys.len() <= CONCURRENT_REQUESTS * BATCH_OPERATIONS {
            return Ok((Vec::new(), keys));
        }
        keys.sort();
        let mut hasher = DefaultHasher::new();
        keys.iter().for_each(|key| key.path.hash(&mut hasher));
        let name = (keys[0].scope.clone(), hasher.finish());
        let known = || self.0.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let remembered = known().remove(&name);
        let read = async {
            let prefixes = match remembered {
                Some(prefixes) => prefixes,
                None => Arc::new(self.find_runs(&keys).await?),
            };
            Ok::<_, Error>((self.list_unconfirmed(&prefixes).await?, prefixes))
        };
        let (mut found, prefixes) = match read.await {
            Err(error) if error.is_transient() => return Err(error),
            // The token may be good for these keys, and not for their folders.
            other => other.unwrap_or_default(),
        };
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let listed = found.len();
        let mut wanted = keys.into_iter().peekable();
        let mut rest = Vec::new();
        found.retain(|(key, _)| {
            rest.extend(std::iter::from_fn(|| wanted.next_if(|earlier| earlier < key)));
            wanted.next_if_eq(key).is_some()
        });
        rest.extend(wanted);
        if found.len() == listed {
            known().insert(name, prefixes);
        }
        Ok((found, rest))
    }

    async fn find_runs(&self, keys: &[Key]) -> Result<PrefixSet, Error> {
        let mut keys = keys.to_vec();
        keys.sort_by(|a, b| a.scope.cmp(&b.scope));
        let mut surveys: Vec<Survey<'_>> =
            keys.chunk_by(|a, b| a.scope == b.scope).map(|keys| (keys, Depth::OneLevel)).collect();
        let mut prefixes = Vec::new();
        while !surveys.is_empty() {
            surveys.retain(|(keys, _)| keys.len() > BATCH_OPERATIONS && can_be_listed(&prefix_of(keys)));
            let listings = surveys.iter().map(|(keys, depth)| self.clone().names(prefix_of(keys), *depth));
            let listings: Vec<_> =
                stream::iter(Vec::from_iter(listings)).buffered(CONCURRENT_REQUESTS).try_collect().await?;
            for (survey, listing) in std::mem::take(&mut surveys).into_iter().zip(listings) {
                let (own, further) = examine(survey, &listing.names);
                prefixes.extend(own);
                surveys.extend(further);
            }
        }
        Ok(prefixes.into_iter().collect())
    }
}

/// The prefixes that `names` show to hold no other key, and what is still to be listed.
fn examine<'a>((keys, depth): Survey<'a>, names: &[String]) -> (Vec<Prefix>, Vec<Survey<'a>>) {
    let listed_bytes = prefix_of(keys).path.len();
    let folder_of = |key: &Key| -> Option<String> {
        if depth != Depth::OneLevel {
            return None;
        }
        let slash = key.path[listed_bytes..].find('/')?;
        Some(key.path[..=listed_bytes + slash].to_owned())
    };
    let is_own = |name: &str| {
        let next = keys.get(keys.partition_point(|key| *key.path < *name));
        next.is_some_and(|key| folder_of(key).as_deref().unwrap_or(&key.path) == name)
    };
    let mut strangers: Vec<&str> = names.iter().map(String::as_str).filter(|name| !is_own(name)).collect();
    strangers.sort_unstable();
    let mut own = Vec::new();
    let mut further = Vec::new();
    for run in runs(keys, &strangers) {
        let parts: Vec<&[Key]> = run.chunk_by(|a, b| folder_of(a) == folder_of(b)).collect();
        if run.iter().all(|key| folder_of(key).is_none()) {
            own.push(prefix_of(run));
        } else if parts.len() <= FEW_FOLDERS {
            further.extend(parts.into_iter().map(|part| (part, Depth::OneLevel)));
        } else {
            further.push((run, Depth::All));
        }
    }
    (own, further)
}

/// The longest runs of `keys` whose common start begins no stranger's name.
fn runs<'a>(keys: &'a [Key], strangers: &[&str]) -> Vec<&'a [Key]> {
    if keys.len() < SHORTEST_RUN {
        return Vec::new();
    }
    let start = prefix_of(keys).path;
    let nearest = strangers.get(strangers.partition_point(|name| **name < *start));
    if !nearest.is_some_and(|name| name.starts_with(&*start)) {
        return vec![keys];
    }
    let branch = |key: &Key| key.path[start.len()..].chars().next();
    keys.chunk_by(|a, b| branch(a) == branch(b)).flat_map(|keys| runs(keys, strangers)).collect()
}

fn prefix_of(keys: &[Key]) -> Prefix {
    keys[0].scope.prefix(common_start(&keys[0].path, &keys[keys.len() - 1].path))
}

fn can_be_listed(prefix: &Prefix) -> bool {
    prefix.path.is_empty() || fits_url(&prefix.path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Scope;

    fn check(paths: &[String], depth: Depth, names: &[&str]) -> (Vec<String>, Vec<(String, Depth)>) {
        let mut keys: Vec<Key> = paths.iter().map(|path| Scope::of_datacenter("dc1").key(&**path)).collect();
        keys.sort();
        let (own, further) = examine((&keys, depth), &Vec::from_iter(names.iter().map(|name| name.to_string())));
        let further = further.into_iter().map(|(keys, depth)| (prefix_of(keys).path.to_string(), depth));
        (own.iter().map(|prefix| prefix.path.to_string()).collect(), further.collect())
    }

    fn in_folders(folders: impl IntoIterator<Item = String>) -> Vec<String> {
        folders.into_iter().flat_map(|folder| (0..5).map(move |number| format!("{folder}{number}"))).collect()
    }

    #[test]
    fn a_prefix_never_takes_in_a_strangers_key() {
        let paths = in_folders(["a/é", "a/y", "a/z"].map(String::from));
        assert_eq!(check(&paths, Depth::OneLevel, &["a/y0", "a/z1"]), (vec!["a/".into()], vec![]));
        assert_eq!(check(&paths, Depth::OneLevel, &["a/theirs/", "a/y10"]), (vec!["a/z".into(), "a/é".into()], vec![]));
    }

    #[test]
    fn a_strangers_folder_is_not_listed() {
        let few = in_folders(["t/a/", "t/c/"].map(String::from));
        let one_by_one = vec![("t/a/".into(), Depth::OneLevel), ("t/c/".into(), Depth::OneLevel)];
        assert_eq!(check(&few, Depth::OneLevel, &["t/a/", "t/b/", "t/c/"]), (vec![], one_by_one));
        let many = in_folders((0..20).map(|number| format!("t/s{number}/")).chain(["t/z".into()]));
        let together = vec![("t/s".into(), Depth::All)];
        assert_eq!(check(&many, Depth::OneLevel, &["t/big/", "t/s1/"]), (vec!["t/z".into()], together));
    }
}
