//! A rehearsal is an evaluation before any plan, with no state and no Consul. These are its inputs and its result.

use crate::config::Inputs;
use crate::hcl::Error;
use crate::model::{Code, Diagnostic, Key, Limits, Live, Reader, Resource, Rules, State, Target, Variables};

/// What is known before a plan.
#[derive(Clone, Copy)]
pub struct Rehearsal<'a> {
    /// `None` if the configuration is not yet meant for one.
    pub workspace: Option<&'a str>,
    pub variables: &'a Variables,
    /// They rank below the tfvars files, as `TF_VAR_name` does.
    pub fallbacks: &'a Variables,
    pub limits: &'a Limits,
    pub out_of_time: &'a dyn Fn() -> bool,
}

/// The keys that are known before a plan.
#[derive(Default)]
pub struct Foreseen {
    pub resources: Vec<Resource>,
    pub reads: Vec<Target>,
    /// The resources, files or keys whose values only a plan can tell.
    pub unknown: Vec<String>,
}

impl Rehearsal<'_> {
    /// Runs `work` as in a workspace that has no state and no Consul.
    pub fn with_inputs<T>(&self, work: impl FnOnce(&mut Inputs<'_>) -> T) -> T {
        work(&mut Inputs {
            workspace: self.workspace.unwrap_or_default(),
            variables: self.variables,
            secrets: Default::default(),
            state: &State::default(),
            rules: &Rules::default(),
            limits: self.limits,
            adopt: false,
            now: jiff::Timestamp::UNIX_EPOCH,
            seed: 0,
            out_of_time: self.out_of_time,
            consul: &mut NoConsul::default(),
        })
    }
}

/// A rehearsal asks it only for a name to make scopes with.
#[derive(Default)]
pub struct NoConsul(Live);

impl Reader for NoConsul {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Ok(String::new())
    }

    fn fetch(&mut self, _: &[Target]) -> Result<(), Vec<Diagnostic>> {
        Err(Error::new(Code::Internal, "A rehearsal does not read Consul").into_diagnostic().into())
    }

    fn live(&self) -> &Live {
        &self.0
    }

    fn is_sensitive(&mut self, _: &Key) -> Result<bool, Diagnostic> {
        Ok(false)
    }
}
