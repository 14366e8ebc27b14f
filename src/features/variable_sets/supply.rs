//! What a plan gets from its workspace's sets. Vault is read here, and what it gives is stored only in the plan's writes.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::app::App;
use crate::app::configs::compiler;
use crate::app::consul::withheld::OwnSecrets;
use crate::app::error::{Error, Result};
use crate::clients::secrets::sops;
use crate::config::{self, Secrets};
use crate::domain::plan::inputs::Taken;
use crate::domain::sets::{Offer, Offers, VaultReading};
use crate::domain::workspace::rotation;
use crate::domain::{Goal, Kind, Plan, Secret, Variable, Variables, Workspace};
use crate::model::{Code, Diagnostic, SOPS_KEY};

#[derive(Default)]
pub struct Supplied {
    /// All of the plan's, from its sets, its workspace and its request.
    pub variables: Variables,
    pub taken: Taken,
    pub vault_reading: VaultReading,
    /// Who changed those of the values that the workspace has not applied.
    pub editors: BTreeSet<String>,
    pub warnings: Vec<Diagnostic>,
    decrypter: Option<Decrypter>,
    /// Set for a preview, whose secret variables are then unknown.
    pub withheld: Option<OwnSecrets>,
}

/// Runs `sops` for an evaluation, which has a blocking thread.
struct Decrypter {
    keys: Secret,
    runtime: Handle,
    /// Each instance of a module may name the same file.
    known: Mutex<HashMap<blake3::Hash, Bytes>>,
}

pub async fn for_plan(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Supplied> {
    let mut supplied = gather(app, workspace, plan).await?;
    if plan.is_preview() {
        let secrets = OwnSecrets::of(&app.store, &app.compiler, workspace).await?;
        supplied.variables.withhold(&secrets.variables);
        supplied.withheld = Some(secrets);
    }
    Ok(supplied)
}

async fn gather(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Supplied> {
    let mut db = app.store.read();
    let inputs = &plan.inputs;
    let Some(document) = inputs.document else { return Ok(Supplied::default()) };
    let variables = Variables::clone(&*db.blob_or_empty(workspace.id, inputs.variables).await?);
    let mut supplied = Supplied { variables, ..Supplied::default() };
    let wanted = app.compiler.compiled(workspace.id, document).await?.wanted();
    if wanted.is_empty() && workspace.share.taken.is_empty() {
        return Ok(supplied);
    }
    let sets = compiler::all_sets(&mut db).await?;
    let own = db.blob_or_empty(workspace.id, inputs.own_variables).await?;
    let offers = sets.offers(&workspace.name);
    if plan.kind.goal() != Goal::Configuration {
        // A destroy evaluates only to learn what to hide, and must work without Vault.
        return Ok(Supplied { variables: offers.under(&supplied.variables), ..supplied });
    }
    supplied.taken = offers.share(wanted.clone(), &own, |bytes| db.fingerprint(bytes)).taken;
    let applied = |name: &str| workspace.applied.as_ref().and_then(|applied| applied.inputs.taken.get(name));
    let unapplied = supplied.taken.iter().filter(|(name, fingerprint)| applied(name) != Some(*fingerprint));
    supplied.editors = unapplied.flat_map(|(name, _)| offers.editors_of(name)).collect();
    supplied.decrypter =
        offers.sops_keys().map(|keys| Decrypter { keys, runtime: Handle::current(), known: Mutex::default() });
    if plan.is_preview() {
        // With these in place, Vault is not asked.
        let from_vault = supplied.taken.keys().filter(|name| matches!(offers.get(name), Some(Offer::Vault(..))));
        let unknown = Variable { json: String::new(), sensitive: true };
        supplied.variables.0.extend(from_vault.map(|name| (name.clone(), unknown.clone())));
    }
    supplied.vault_reading = fill(app, &offers, &supplied.taken, &mut supplied.variables).await?;
    let is_lost =
        |name: &&String| *name != SOPS_KEY && applied(name).is_some() && !supplied.variables.0.contains_key(*name);
    supplied.warnings = wanted.iter().filter(is_lost).map(|name| no_longer_given(name)).collect();
    // Where a set has come to name another secret, someone has made that change on purpose.
    let mut unchanged = supplied.vault_reading.values.clone();
    unchanged.retain(|name, _| applied(name) == supplied.taken.get(name));
    if plan.kind == Kind::Push {
        supplied.warnings.extend(rotation::warnings(workspace, &unchanged));
    }
    Ok(supplied)
}

async fn fill(app: &App, offers: &Offers<'_>, taken: &Taken, variables: &mut Variables) -> Result<VaultReading> {
    let mut conflicts = Vec::new();
    let mut reads = Vec::new();
    for name in taken.keys() {
        match (variables.0.get_mut(name), offers.get(name)) {
            // The request has given it.
            (Some(given), _) => given.sensitive |= offers.is_secret(name),
            (None, Some(Offer::Stored(variable))) => drop(variables.0.insert(name.clone(), variable)),
            (None, Some(Offer::Vault(vault, reference))) => reads.push((vault, name, reference)),
            (None, Some(Offer::Conflict)) => conflicts.push(offers.conflict(name)),
            (None, None) => {}
        }
    }
    if !conflicts.is_empty() {
        return Err(Error::Refused(conflicts));
    }
    let mut reading = VaultReading { values: Taken::new(), at: (!reads.is_empty()).then(jiff::Timestamp::now) };
    while let Some(&(vault, ..)) = reads.first() {
        let (names, references): (Vec<&String>, Vec<&str>) =
            reads.extract_if(.., |(other, ..)| *other == vault).map(|(_, name, reference)| (name, reference)).unzip();
        for (name, json) in names.into_iter().zip(app.vaults.read(vault, &references).await?) {
            let json = json.map_err(|why| Error::Refused(why.into()))?;
            reading.values.insert(name.clone(), app.store.read().fingerprint(json.as_bytes()));
            variables.0.insert(name.clone(), Variable { json, sensitive: true });
        }
    }
    Ok(reading)
}

impl Supplied {
    pub fn secrets(&self) -> Secrets<'_> {
        let sops = self.decrypter.as_ref().map(|decrypter| decrypter as &dyn config::Sops);
        let own_var_files = self.withheld.as_ref().map_or(&[][..], |secrets| &secrets.var_files);
        Secrets { sops, are_withheld: self.withheld.is_some(), own_var_files }
    }
}

impl config::Sops for Decrypter {
    fn decrypt(&self, text: &str, format: &'static str) -> std::result::Result<Bytes, String> {
        let name = blake3::hash([format, text].join(" ").as_bytes());
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plain) = known.get(&name) {
            return Ok(plain.clone());
        }
        let plain = self.runtime.block_on(sops::decrypt(self.keys.expose(), text, format))?;
        Ok(known.entry(name).or_insert(plain.into()).clone())
    }
}

fn no_longer_given(name: &str) -> Diagnostic {
    let summary = format!("a variable set gave {name:?} to the last apply, and none gives it now");
    Diagnostic::warning(Code::VariableNotRepeated, summary)
        .detail("This plan takes its default, or the value in a tfvars file.")
}
