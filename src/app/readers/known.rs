//! The readers of one source, kept up to date at a cost that follows what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::readers::{Program, Reader};
use crate::store::records::{KnownByOrigin, KnownReaders};

/// What a source says has changed.
#[derive(Default)]
pub struct News {
    /// The jobs or files that are new, or differ.
    pub found: Vec<KnownReaders>,
    /// The origins of those that no longer count.
    pub gone: Vec<String>,
}

/// The versions and the runs of a job share the names of their tasks, and each name is one reader.
pub struct Known {
    source: String,
    by_origin: KnownByOrigin,
    /// For each task's name, the origins that have a task of that name.
    origins: BTreeMap<String, BTreeSet<String>>,
    readers: BTreeMap<String, Arc<Reader>>,
}

impl News {
    pub fn origins(&self) -> impl Iterator<Item = &String> {
        self.found.iter().map(|found| &found.origin).chain(&self.gone)
    }
}

impl Known {
    pub fn new(source: &str, found: Vec<KnownReaders>) -> Self {
        let source = source.to_owned();
        let mut known = Self { source, by_origin: BTreeMap::new(), origins: BTreeMap::new(), readers: BTreeMap::new() };
        known.take_in(News { found, gone: Vec::new() });
        known
    }

    pub fn by_origin(&self) -> &KnownByOrigin {
        &self.by_origin
    }

    /// In order of name.
    pub fn readers(&self) -> Arc<[Arc<Reader>]> {
        self.readers.values().cloned().collect()
    }

    pub fn take_in(&mut self, news: News) {
        let mut changed_names = BTreeSet::new();
        for origin in news.origins() {
            let Some(old) = self.by_origin.remove(origin) else { continue };
            for (name, _) in old.tasks {
                self.origins.entry(name.clone()).or_default().remove(origin);
                changed_names.insert(name);
            }
        }
        for found in news.found {
            for (name, _) in &found.tasks {
                self.origins.entry(name.clone()).or_default().insert(found.origin.clone());
                changed_names.insert(name.clone());
            }
            self.by_origin.insert(found.origin.clone(), found);
        }
        for name in changed_names {
            self.rebuild(name);
        }
    }

    fn rebuild(&mut self, name: String) {
        let of_origins = self.origins[&name].iter().flat_map(|origin| &self.by_origin[origin].tasks);
        let tasks = Vec::from_iter(of_origins.filter(|(own, _)| *own == name).map(|(_, task)| task.clone()));
        if tasks.is_empty() {
            self.origins.remove(&name);
            self.readers.remove(&name);
        } else {
            let reader = Reader { name: format!("{}/{name}", self.source), program: Program::Templates(tasks) };
            self.readers.insert(name, Arc::new(reader));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::readers::Task;

    /// Each of its tasks has `instances`.
    fn job(origin: u8, tasks: &[u8], instances: u32) -> KnownReaders {
        let task =
            |name: &u8| (name.to_string(), Task { instances: Some(instances), templates: Vec::new(), place: None });
        let tasks = tasks.iter().map(task).collect();
        KnownReaders { origin: origin.to_string(), version: String::new(), counted_at: None, tasks }
    }

    proptest! {
        #[test]
        fn news_gives_the_readers_that_a_fresh_start_would_and_leaves_the_others_alone(
            steps in prop::collection::vec((0..5u8, prop::option::of(prop::collection::vec(0..5u8, 0..3)), 1..9u32), 1..30),
        ) {
            let mut known = Known::new("prod", Vec::new());
            let mut jobs = BTreeMap::new();
            for (origin, tasks, instances) in steps {
                let before = known.readers.clone();
                let old = jobs.remove(&origin).map_or(Vec::new(), |(tasks, _)| tasks);
                let touched = BTreeSet::from_iter(old.iter().chain(tasks.iter().flatten()).map(u8::to_string));
                let mut news = News::default();
                match tasks {
                    Some(tasks) => {
                        news.found.push(job(origin, &tasks, instances));
                        jobs.insert(origin, (tasks, instances));
                    }
                    None => news.gone.push(origin.to_string()),
                }
                known.take_in(news);

                let mut expected = BTreeMap::new();
                for (tasks, instances) in jobs.values() {
                    for name in tasks {
                        *expected.entry(format!("prod/{name}")).or_default() += instances;
                    }
                }
                let counted = |reader: &Arc<Reader>| (reader.name.clone(), reader.instances().unwrap());
                prop_assert_eq!(Vec::from_iter(known.readers().iter().map(counted)), Vec::from_iter(expected));
                for (name, reader) in before.iter().filter(|(name, _)| !touched.contains(*name)) {
                    prop_assert!(Arc::ptr_eq(reader, &known.readers[name]));
                }
            }
        }
    }
}
