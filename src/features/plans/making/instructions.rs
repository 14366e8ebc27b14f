//! Turns what an override or a pinned revert asks for into the planner's instructions.

use crate::domain::OverrideRequest;
use crate::model::{Change, Code, Diagnostic, Key, Reader, State};
use crate::planner::overrides::{Instruction, Order};

type Result<T> = std::result::Result<T, Diagnostic>;

/// In key order.
pub(super) fn of_override(
    override_request: &OverrideRequest,
    renews: bool,
    state: &State,
    consul: &mut dyn Reader,
) -> Result<Vec<Instruction>> {
    let mut instructions = Vec::new();
    for (field, path) in override_request.paths() {
        let order = match field {
            "set" => Order::Set(override_request.set[path].as_bytes().into()),
            "remove" => Order::Remove,
            "keep" => Order::Keep,
            "release" => Order::Release,
            _ => Order::Repair,
        };
        let key = key_for(path, override_request.datacenter.as_deref(), state, consul)?;
        instructions.push(Instruction {
            sensitive: override_request.sensitive || consul.is_sensitive(&key)?,
            key,
            order,
            renews,
        });
    }
    instructions.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(instructions)
}

pub(super) fn of_undone(writes: &[&Change], consul: &mut dyn Reader) -> Result<Vec<Instruction>> {
    let instruction = |write: &&Change| {
        let order = Order::Undo { found: write.before.clone(), left: write.after.clone() };
        Ok(Instruction {
            key: write.key.clone(),
            order,
            renews: false,
            sensitive: write.sensitive || consul.is_sensitive(&write.key)?,
        })
    };
    writes.iter().map(instruction).collect()
}

fn key_for(path: &str, datacenter: Option<&str>, state: &State, consul: &mut dyn Reader) -> Result<Key> {
    let mut scopes = state.scopes_of(path);
    // Consul takes a datacenter's name in any letter case.
    scopes.retain(|scope| datacenter.is_none_or(|name| name.eq_ignore_ascii_case(scope.datacenter())));
    match (&Vec::from_iter(scopes)[..], datacenter) {
        ([only], _) => Ok(only.key(path)),
        ([], Some(name)) => Ok(consul.scope(name, "", "").key(path)),
        ([], None) => consul.default_datacenter().map(|name| consul.scope(&name, "", "").key(path)),
        (several, _) => {
            let names: Vec<String> = several.iter().map(ToString::to_string).collect();
            Err(Diagnostic::error(Code::InvalidPath, format!("the workspace has {path:?} in several places"))
                .detail(format!("It is in {}. Name the datacenter.", names.join(" and "))))
        }
    }
}
