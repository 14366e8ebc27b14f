//! A cheap way to tell that a workspace's keys are as they were: their names, and the index of the newest write.
//!
//! A write raises that index. A delete may not, but it takes a name away.

use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::future::try_join_all;

use crate::clients::consul::{self, Client, Depth};
use crate::model::{Live, PrefixSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outline {
    hash: u64,
    /// Roughly what it costs to read.
    pub bytes: usize,
}

impl Outline {
    pub async fn read(client: Client, roots: PrefixSet) -> Result<Self, consul::Error> {
        let listings = try_join_all(roots.iter().map(|root| client.clone().names(root.clone(), Depth::All))).await?;
        Ok(Self::of(listings.iter().map(|listing| (listing.index, listing.names.iter().map(String::as_str)))))
    }

    /// What [`Outline::read`] gives if there is nothing but `live` under `roots`, and no delete that Consul remembers.
    pub fn expected(live: &Live, roots: &PrefixSet) -> Self {
        Self::of(roots.iter().map(|root| {
            let newest = live.under(root).map(|(_, entry)| entry.modify_index).max();
            (newest.unwrap_or(0), live.under(root).map(|(key, _)| &*key.path))
        }))
    }

    fn of<'a>(roots: impl Iterator<Item = (u64, impl Iterator<Item = &'a str>)>) -> Self {
        let mut hasher = DefaultHasher::new();
        let mut bytes = 0;
        for (index, names) in roots {
            index.hash(&mut hasher);
            for name in names {
                name.hash(&mut hasher);
                bytes += name.len() + r#""","#.len();
            }
        }
        Self { hash: hasher.finish(), bytes }
    }
}
