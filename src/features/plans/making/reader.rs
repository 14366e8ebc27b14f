//! Lets the synchronous core read Consul, from the blocking thread that it runs on.

use std::cell::LazyCell;

use tokio::runtime::Handle;

use crate::app::consul::connection::Connection;
use crate::app::consul::secrecy::ClusterSecrecy;
use crate::app::consul::withheld::SecretKeys;
use crate::app::error::Error;
use crate::features::workspaces::confinement::Confinement;
use crate::model::{Code, Diagnostic, Globs, Key, Live, Reader, Scope, Target};
use crate::store::Store;

pub struct BlockingReader<'a> {
    pub store: &'a Store,
    pub cluster: &'a str,
    pub connection: &'a Connection,
    /// Consul is read beside the evaluation, which waits for that only when it first looks.
    pub live: LazyCell<Live, Box<dyn FnOnce() -> Live + Send>>,
    /// Loaded when a configuration first reads a key.
    pub secrecy: Option<ClusterSecrecy>,
    /// Set for a preview. Their contents are blanked as soon as they are read.
    pub secret_keys: Option<&'a SecretKeys>,
    pub confinement: Option<Confinement>,
    /// What the database has failed with. That is no fault of the plan's.
    pub failure: Option<Error>,
}

impl BlockingReader<'_> {
    pub fn blank_secrets(&mut self) {
        if let Some(secret_keys) = self.secret_keys {
            self.live.blank(|key| secret_keys.has_live(key));
        }
    }

    fn fail(&mut self, error: Error) -> Diagnostic {
        let diagnostic = Diagnostic::error(Code::Internal, error.to_string());
        self.failure = Some(error);
        diagnostic
    }
}

impl Reader for BlockingReader<'_> {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Handle::current().block_on(self.connection.default_datacenter()).map_err(|error| error.to_diagnostic())
    }

    fn scope(&self, datacenter: &str, partition: &str, namespace: &str) -> Scope {
        self.connection.client.scope(datacenter, partition, namespace)
    }

    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>> {
        let fetched = Handle::current().block_on(self.connection.fetch(&mut self.live, targets));
        self.blank_secrets();
        fetched.map_err(|error| error.to_diagnostic().into())
    }

    fn live(&self) -> &Live {
        &self.live
    }

    fn is_sensitive(&mut self, key: &Key) -> Result<bool, Diagnostic> {
        if let Some(secret_keys) = self.secret_keys {
            return Ok(secret_keys.has_live(key));
        } else if self.secrecy.is_none() {
            let loaded = Handle::current().block_on(ClusterSecrecy::of(self.store, self.cluster));
            self.secrecy = Some(loaded.map_err(|error| self.fail(error))?);
        }
        Ok(self.secrecy.as_ref().is_some_and(|secrecy| secrecy.hides(key)))
    }

    fn check_reach(&mut self, target: &Target, unseen: &Globs) -> Result<(), Diagnostic> {
        let Some(confinement) = &mut self.confinement else { return Ok(()) };
        match Handle::current().block_on(confinement.refusal(target, &self.live, unseen)) {
            Ok(refusal) => refusal.map_or(Ok(()), Err),
            Err(error) => Err(self.fail(error)),
        }
    }
}
