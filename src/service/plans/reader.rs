//! Lets the synchronous core read Consul, from the blocking thread that it runs on.

use std::cell::LazyCell;

use tokio::runtime::Handle;

use crate::model::{Code, Diagnostic, Key, Live, Reader, Target};
use crate::service::Service;
use crate::service::connection::Connection;
use crate::service::secrecy::ClusterSecrecy;

pub struct BlockingReader<'a> {
    pub service: &'a Service,
    pub cluster: &'a str,
    pub connection: &'a Connection,
    /// Consul is read beside the evaluation, which waits for that only when it first looks.
    pub live: LazyCell<Live, Box<dyn FnOnce() -> Live + Send>>,
    /// Loaded when a configuration first reads a key.
    pub secrecy: Option<ClusterSecrecy>,
}

impl Reader for BlockingReader<'_> {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Handle::current().block_on(self.connection.default_datacenter()).map_err(|error| error.to_diagnostic())
    }

    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>> {
        Handle::current()
            .block_on(self.connection.fetch(&mut self.live, targets))
            .map_err(|error| error.to_diagnostic().into())
    }

    fn live(&self) -> &Live {
        &self.live
    }

    fn is_sensitive(&mut self, key: &Key) -> Result<bool, Diagnostic> {
        if self.secrecy.is_none() {
            let loaded = Handle::current().block_on(self.service.cluster_secrecy(self.cluster));
            self.secrecy = Some(loaded.map_err(|error| Diagnostic::error(Code::Internal, error.to_string()))?);
        }
        Ok(self.secrecy.as_ref().is_some_and(|secrecy| secrecy.hides(key)))
    }
}
