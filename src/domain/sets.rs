//! Variable sets: what they offer a workspace, and which part of that it rests on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::plan::inputs::Taken;
use super::{Digest, Secret, Variable, Variables};
use crate::model::{Code, Diagnostic, Globs, SOPS_KEY};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct VariableSet {
    pub name: String,
    pub version: u64,
    /// Globs of names.
    pub workspaces: Vec<String>,
    pub variables: BTreeMap<String, SetVariable>,
    pub vault: Option<Vault>,
    /// One identity to a line.
    pub sops_age_key: Option<Secret>,
    /// The team whose admins may change it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SetVariable {
    pub value: SetValue,
    pub changed_by: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetValue {
    Stored(Variable),
    /// `path#field`, in the set's Vault.
    Vault(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Vault {
    pub address: String,
    pub namespace: Option<String>,
    pub ca_cert: Option<String>,
    pub login: VaultLogin,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VaultLogin {
    Token(Secret),
    /// On the server. It is read anew for each plan, since an agent renews it.
    TokenFile(String),
    AppRole {
        mount: String,
        role_id: String,
        secret_id: Secret,
    },
}

/// Every set, ready to be matched against many workspaces.
pub struct Sets(Vec<(Globs, VariableSet)>);

/// The sets of one workspace.
pub struct Offers<'a>(Vec<&'a VariableSet>);

/// What a workspace's sets say of one variable.
pub enum Offer<'a> {
    Stored(Variable),
    Vault(&'a Vault, &'a str),
    Conflict,
}

/// What a workspace's desired side takes from sets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// What its configuration could take. `None` until that has been looked up, if an older version saved it.
    pub wanted: Option<BTreeSet<String>>,
    pub taken: Taken,
    /// The addresses that its plans wait on.
    pub vaults: BTreeSet<String>,
}

/// What Vault was last seen to hold for a workspace's variables.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VaultReading {
    /// A fingerprint of each value, by the variable's name.
    pub values: Taken,
    /// When the reading began that last changed them.
    pub at: Option<jiff::Timestamp>,
}

impl Sets {
    pub fn new(sets: Vec<VariableSet>) -> Self {
        // The globs were checked when they were saved.
        Self(sets.into_iter().map(|set| (Globs::new(&set.workspaces).unwrap_or_default(), set)).collect())
    }

    pub fn offers(&self, workspace: &str) -> Offers<'_> {
        Offers(self.0.iter().filter(|(globs, _)| globs.matches(workspace)).map(|(_, set)| set).collect())
    }
}

impl<'a> Offers<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set_names(&self) -> BTreeSet<String> {
        self.0.iter().map(|set| set.name.clone()).collect()
    }

    pub fn names(&self) -> BTreeSet<&'a str> {
        self.0.iter().flat_map(|set| set.variables.keys()).map(String::as_str).collect()
    }

    /// Sets may agree on a value. It is then sensitive if any of them says so.
    pub fn get(&self, name: &str) -> Option<Offer<'a>> {
        let (set, first) = self.giving(name).next()?;
        Some(match (&first.value, &set.vault) {
            _ if self.sources(name).len() > 1 => Offer::Conflict,
            (SetValue::Stored(variable), _) => {
                Offer::Stored(Variable { json: variable.json.clone(), sensitive: self.is_secret(name) })
            }
            (SetValue::Vault(reference), vault) => Offer::Vault(vault.as_ref()?, reference),
        })
    }

    pub fn sets_giving(&self, name: &str) -> Vec<String> {
        self.giving(name).map(|(set, _)| set.name.clone()).collect()
    }

    pub fn editors_of(&self, name: &str) -> Vec<String> {
        self.giving(name).map(|(_, variable)| variable.changed_by.clone()).collect()
    }

    pub fn is_secret(&self, name: &str) -> bool {
        let is_plain = |value: &SetValue| matches!(value, SetValue::Stored(Variable { sensitive: false, .. }));
        (name == SOPS_KEY && self.sops_keys().is_some()) || self.giving(name).any(|(_, given)| !is_plain(&given.value))
    }

    /// Those of all its sets, since a file may be encrypted to any.
    pub fn sops_keys(&self) -> Option<Secret> {
        let keys = self.0.iter().filter_map(|set| set.sops_age_key.as_ref()).flat_map(|key| key.expose().lines());
        let keys = Vec::from_iter(keys.collect::<BTreeSet<_>>());
        (!keys.is_empty()).then(|| Secret::new(keys.join("\n")))
    }

    /// `own`, over the sets' values. Vault is not asked, so those of its are empty.
    pub fn under(&self, own: &Variables) -> Variables {
        let stored = |name: &str| match self.get(name)? {
            Offer::Stored(variable) => Some((name.to_owned(), variable)),
            Offer::Vault(..) => Some((name.to_owned(), Variable { json: String::new(), sensitive: true })),
            Offer::Conflict => None,
        };
        Variables(self.names().into_iter().filter_map(stored).chain(own.0.clone()).collect())
    }

    /// A fingerprint leaves out a set's name and its credentials, which change no value.
    pub fn share(&self, wanted: BTreeSet<String>, own: &Variables, fingerprint: impl Fn(&[u8]) -> Digest) -> Share {
        let mut share = Share::default();
        for name in wanted.iter().filter(|name| !own.0.contains_key(*name)) {
            let sources = match self.sops_keys() {
                Some(keys) if name == SOPS_KEY => [vec![keys.expose().to_owned()]].into(),
                _ => self.sources(name),
            };
            if !sources.is_empty() {
                let described = serde_json::json!([sources, self.is_secret(name)]).to_string();
                share.taken.insert(name.clone(), fingerprint(described.as_bytes()));
            }
            if let Some(Offer::Vault(vault, _)) = self.get(name) {
                share.vaults.insert(vault.address.clone());
            }
        }
        Share { wanted: Some(wanted), ..share }
    }

    pub fn conflict(&self, name: &str) -> Diagnostic {
        let sets: Vec<String> = self.sets_giving(name).iter().map(|set| format!("{set:?}")).collect();
        let summary = format!("the variable sets {} give {name:?} different values", sets.join(" and "));
        Diagnostic::error(Code::VariableConflict, summary)
            .detail("Remove it from all but one, narrow their workspaces, or set it on the workspace.")
    }

    fn giving(&self, name: &str) -> impl Iterator<Item = (&'a VariableSet, &'a SetVariable)> {
        self.0.iter().filter_map(move |set| Some((*set, set.variables.get(name)?)))
    }

    /// The distinct values, or places in Vault, that the sets name.
    fn sources(&self, name: &str) -> BTreeSet<Vec<String>> {
        let source = |(set, variable): (&VariableSet, &SetVariable)| match &variable.value {
            SetValue::Stored(variable) => vec![variable.json.clone()],
            SetValue::Vault(reference) => {
                let place = |vault: &Vault| [vault.address.clone(), vault.namespace.clone().unwrap_or_default()];
                set.vault.iter().flat_map(place).chain([reference.clone()]).collect()
            }
        };
        self.giving(name).map(source).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(name: &str, glob: &str, variables: &[(&str, &str, bool)]) -> VariableSet {
        let variable = |&(name, json, sensitive): &(&str, &str, bool)| {
            let value = SetValue::Stored(Variable { json: json.to_owned(), sensitive });
            (name.to_owned(), SetVariable { value, changed_by: "ana".to_owned() })
        };
        let (name, workspaces) = (name.to_owned(), vec![glob.to_owned()]);
        let variables = variables.iter().map(variable).collect();
        VariableSet { name, version: 1, workspaces, variables, vault: None, sops_age_key: None, team: None }
    }

    fn taken(sets: Vec<VariableSet>, own: &Variables) -> Taken {
        let fingerprint = |bytes: &[u8]| Digest(std::array::from_fn(|index| blake3::hash(bytes).as_bytes()[index]));
        Sets::new(sets).offers("prod-web").share(["a".to_owned()].into(), own, fingerprint).taken
    }

    #[test]
    fn a_share_changes_only_with_a_value_that_is_used() {
        let (none, base) = (Variables::default(), set("one", "prod-*", &[("a", "1", false)]));
        let before = taken(vec![base.clone()], &none);
        for (sets, is_same) in [
            (vec![set("renamed", "*", &[("a", "1", false), ("unused", "2", true)])], true),
            (vec![base.clone(), set("agrees", "*", &[("a", "1", false)])], true),
            (vec![base.clone(), set("elsewhere", "dev-*", &[("a", "2", false)])], true),
            (vec![base.clone(), set("differs", "*", &[("a", "2", false)])], false),
            (vec![set("one", "prod-*", &[("a", "1", true)])], false),
            (vec![], false),
        ] {
            let names: Vec<String> = sets.iter().map(|set| set.name.clone()).collect();
            assert_eq!(taken(sets, &none) == before, is_same, "{names:?}");
        }
        let own = Variables([("a".to_owned(), Variable { json: "3".to_owned(), sensitive: false })].into());
        assert!(taken(vec![base], &own).is_empty());
    }

    #[test]
    fn sets_that_agree_hide_what_either_hides() {
        let one = set("one", "*", &[("a", "1", false), ("b", "1", false)]);
        let sets = Sets::new(vec![one, set("two", "*", &[("a", "1", true), ("b", "2", false)])]);
        assert!(matches!(sets.offers("web").get("a"), Some(Offer::Stored(Variable { sensitive: true, .. }))));
        assert!(matches!(sets.offers("web").get("b"), Some(Offer::Conflict)));
    }
}
