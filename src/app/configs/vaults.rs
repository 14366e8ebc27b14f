//! Reads a set's Vault, and never signs in so often that Vault locks the role for everyone who uses it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use crate::app::error::{Error, Result};
use crate::clients::secrets::vault::{Client, Reference, SignInError, Token};
use crate::domain::sets::{VariableSet, Vault, VaultLogin};
use crate::model::{Code, Diagnostic};
use crate::sharing::Keyed;
use crate::store::Store;
use crate::store::records::Probe;

/// Vault locks a role at its fifth refusal, and counts them until 15 minutes pass without one.
const PAUSE_AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(16);

#[derive(Clone)]
pub struct Vaults {
    store: Store,
    data_directory: PathBuf,
    /// By role id. One plan signs in at a time, so that the next learns of its refusal.
    turns: Arc<Keyed<String, Mutex<()>>>,
}

impl Vaults {
    pub fn new(store: Store, data_directory: PathBuf) -> Self {
        Self { store, data_directory, turns: Arc::default() }
    }

    /// The JSON of each reference, or why that one cannot be had.
    pub async fn read(&self, vault: &Vault, references: &[&str]) -> Result<Vec<Result<String, Diagnostic>>> {
        // Both were checked when the set was saved.
        let client = Client::new(vault).map_err(|problem| Error::Internal(problem.to_owned()))?;
        let references = references.iter().map(|text| Reference::parse(text)).collect::<Option<Vec<_>>>();
        let references = references.ok_or_else(|| Error::Internal("a Vault reference is malformed".to_owned()))?;
        let token = self.sign_in(vault, &client).await?;
        Ok(client.read(token, &references).await)
    }

    async fn sign_in(&self, vault: &Vault, client: &Client<'_>) -> Result<Token> {
        let VaultLogin::AppRole { role_id, .. } = &vault.login else {
            return client.sign_in(&self.data_directory).await.map_err(|error| refused(error.into()));
        };
        let turn = self.turns.get(role_id.clone(), Mutex::default);
        let _turn = turn.lock().await;
        self.check_not_paused(vault).await?;
        match client.sign_in(&self.data_directory).await {
            Ok(token) => Ok(token),
            Err(SignInError::Rejected(why)) => {
                self.pause(vault, &why).await?;
                Err(refused(why))
            }
            Err(SignInError::Other(why)) => Err(refused(why)),
        }
    }

    async fn check_not_paused(&self, vault: &Vault) -> Result<()> {
        let mut db = self.store.read();
        for Probe { name, time, problem } in db.probes::<VariableSet>().await? {
            let end = time + PAUSE_AFTER_REFUSAL;
            if let Some(problem) = problem
                && Timestamp::now() < end
                && db.registry_get::<VariableSet>(&name).await?.is_some_and(|set| has_login(&set, vault))
            {
                return Err(refused(Diagnostic::error(Code::VaultRefused, problem).detail(format!(
                    "So that Vault does not lock the role, kvplan does not sign in again before {end:.0}, unless the \
                     variable set {name:?} is saved."
                ))));
            }
        }
        Ok(())
    }

    /// The refusal is stored with each set that has this login, so every server knows of it until that set is saved.
    async fn pause(&self, vault: &Vault, why: &Diagnostic) -> Result<()> {
        let mut tx = self.store.begin_on_registry().await?;
        for set in tx.registry_all::<VariableSet>().await?.into_iter().filter(|set| has_login(set, vault)) {
            let refusal = Probe { name: set.name, time: Timestamp::now(), problem: Some(why.summary.clone()) };
            tx.probe_put::<VariableSet>(&refusal).await?;
        }
        Ok(tx.commit().await?)
    }
}

fn has_login(set: &VariableSet, vault: &Vault) -> bool {
    set.vault.as_ref() == Some(vault)
}

fn refused(why: Diagnostic) -> Error {
    Error::Refused(why.into())
}
