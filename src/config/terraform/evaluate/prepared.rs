//! A resource or a data source between its two steps: its arguments are evaluated, and it waits for Consul.

use std::sync::Arc;

use super::arguments::Arguments;
use super::expander::Instance;
use crate::config::terraform::module::{Demand, Item, Resource};
use crate::hcl::Name;
use crate::model::{self, Address, Scope, Target};

/// A node whose arguments are evaluated, and which waits for Consul.
pub struct Prepared<'a> {
    pub node: usize,
    pub item: &'a Item,
    pub resource: &'a Resource,
    pub demand: Demand,
    /// A later read has to see what it writes.
    pub(super) is_read_later: bool,
    /// By instance of the module.
    pub(super) instances: Vec<Vec<Pending>>,
}

pub struct Pending {
    pub(super) instance: Instance,
    pub address: Address,
    pub arguments: Arguments,
    pub scope: Scope,
    /// `None` for a data source.
    pub written: Option<model::Resource>,
    pub reads: Vec<Target>,
}

impl Prepared<'_> {
    pub fn into_written(self) -> impl Iterator<Item = model::Resource> + use<> {
        self.instances.into_iter().flatten().filter_map(|pending| pending.written)
    }

    pub fn reads(&self) -> impl Iterator<Item = &Target> {
        self.instances.iter().flatten().flat_map(|pending| &pending.reads)
    }

    pub fn add_targets(&self, targets: &mut Vec<Target>) {
        for pending in self.instances.iter().flatten() {
            targets.extend(pending.reads.iter().cloned());
            if let Some(written) = &pending.written
                && (self.is_read_later || written.imported || (self.demand.version && written.version.is_none()))
            {
                targets.extend(written.targets());
            }
        }
    }
}

/// Puts a prefix before many names, with one allocation for each.
pub struct PathBuilder {
    buffer: String,
    prefix_length: usize,
}

impl PathBuilder {
    pub fn new(prefix: Option<&str>) -> Self {
        let buffer = prefix.unwrap_or_default().to_owned();
        Self { prefix_length: buffer.len(), buffer }
    }

    pub fn join(&mut self, name: &Name) -> Arc<str> {
        if self.prefix_length == 0 {
            return name.clone();
        }
        self.buffer.replace_range(self.prefix_length.., name);
        self.buffer.as_str().into()
    }
}
