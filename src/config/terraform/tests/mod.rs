//! Tests that need no server. The scenarios in tests/cases play the same language against a real Consul.

mod export;
mod expressions;
mod graph;
mod limits;
mod mistakes;
mod mutations;
mod secrets;

use std::collections::BTreeMap;

use super::{Configuration, Options, Sent};
use crate::config::Inputs;
use crate::model::{
    Code, Content, Declaration, Diagnostic, Entry, Files, Key, Limits, Live, Reader, Rules, Scope, State, Target,
    Variables,
};

/// All that a plan is made from, with Consul as a map.
#[derive(Default)]
struct World {
    files: Files,
    variables: Variables,
    state: State,
    rules: Rules,
    limits: Limits,
    consul: Memory,
    /// How often the clock may be asked before time is up.
    clock_readings: Option<usize>,
}

#[derive(Default)]
struct Memory {
    keys: BTreeMap<Key, Entry>,
    live: Live,
    fetches: usize,
}

impl World {
    fn of(main: &str) -> Self {
        Self::default().file("main.tf", main)
    }

    fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.insert(name.to_owned(), content.as_ref().to_vec().into());
        self
    }

    fn key(mut self, path: &str, value: &str) -> Self {
        let entry = Entry::new(Content::from(value), 1);
        self.consul.keys.insert(Scope::of_datacenter("dc1").key(path), entry);
        self
    }

    fn load(&self) -> Result<Configuration, Vec<Diagnostic>> {
        on_large_stack(|| {
            Configuration::load(&Options::default(), Sent { files: self.files.clone(), partial: None }, &self.limits)
        })
    }

    fn declare(&mut self) -> Result<Declaration, Vec<Diagnostic>> {
        let configuration = self.load()?;
        on_large_stack(|| {
            let readings = std::cell::Cell::new(0);
            configuration.declare(&mut Inputs {
                secrets: Default::default(),
                workspace: "test",
                variables: &self.variables,
                state: &self.state,
                rules: &self.rules,
                limits: &self.limits,
                adopt: false,
                now: jiff::Timestamp::constant(1_800_000_000, 0),
                seed: 1,
                out_of_time: &|| self.clock_readings == Some(readings.replace(readings.get() + 1)),
                consul: &mut self.consul,
            })
        })
    }

    fn errors(&mut self) -> Vec<Diagnostic> {
        self.declare().expect_err("it should be refused").into_iter().filter(Diagnostic::is_error).collect()
    }

    fn codes(&mut self) -> Vec<Code> {
        self.errors().iter().map(|error| error.code).collect()
    }
}

/// As the service does. The results are dropped on the test's own small stack.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).unwrap().join()
    })
    .unwrap()
}

impl Reader for Memory {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Ok("dc1".to_owned())
    }

    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>> {
        self.fetches += 1;
        let found = targets.iter().flat_map(|target| match target {
            Target::Key(key) => Vec::from_iter(self.keys.get_key_value(key)),
            Target::Prefix(prefix) => prefix.select(&self.keys).collect(),
        });
        self.live.record(targets, found.map(|(key, entry)| (key.clone(), entry.clone())).collect());
        Ok(())
    }

    fn live(&self) -> &Live {
        &self.live
    }

    fn is_sensitive(&mut self, key: &Key) -> Result<bool, Diagnostic> {
        Ok(key.path.starts_with("theirs/"))
    }
}
