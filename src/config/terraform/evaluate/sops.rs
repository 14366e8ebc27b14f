//! SOPS files, as tfvars files and as `data "sops_file"`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::arguments::SopsFile;
use super::evaluator::Evaluator;
use crate::config::Inputs;
use crate::config::data::json::{self, Order};
use crate::config::data::{self, Node};
use crate::config::sops::{self, Encrypted, Layout, Secrets};
use crate::config::terraform::module::Namespace;
use crate::config::terraform::{Configuration, read_variable_file};
use crate::hcl::{Error, Mark, Result, Type, Value, normalized};
use crate::model::{Diagnostic, Limits, Variable, Variables};

/// The given variables, over what the encrypted tfvars files hold. All of that is sensitive.
pub fn with_var_files<'a>(
    configuration: &Configuration,
    inputs: &Inputs<'a>,
) -> Result<Cow<'a, Variables>, Vec<Diagnostic>> {
    let mut variables = Cow::Borrowed(inputs.variables);
    let is_declared = |name: &str| configuration.modules.last().is_some_and(|root| root.variable(name).is_some());
    for (path, overruled) in configuration.encrypted_var_files.iter().rev() {
        let Some(bytes) = configuration.sent.files.get(path) else { continue };
        let Some(file) = Encrypted::recognise(path, bytes) else { continue };
        let values = if file.layout == Layout::Binary && inputs.secrets.are_withheld {
            // Its names are encrypted too. In another file than the workspace's own, they could be any secret's text.
            if inputs.secrets.own_var_files.contains(bytes) {
                read_var_file(path, &file, Secrets { are_withheld: false, ..inputs.secrets }, inputs.limits)?
            } else {
                file.open(inputs.secrets, inputs.limits)?;
                let declared = configuration.modules.last().into_iter().flat_map(|root| root.all(Namespace::Variable));
                declared.map(|(name, _)| (name.to_string(), String::new())).collect()
            }
        } else {
            read_var_file(path, &file, inputs.secrets, inputs.limits)?
        };
        for (name, json) in values.into_iter().filter(|(name, _)| is_declared(name) && !overruled.contains(&**name)) {
            let json = if inputs.secrets.are_withheld { String::new() } else { json };
            variables.to_mut().entry(name).or_insert(Variable { json, sensitive: true });
        }
    }
    Ok(variables)
}

/// The JSON of each variable that the file sets.
fn read_var_file(
    path: &str,
    file: &Encrypted<'_>,
    secrets: Secrets<'_>,
    limits: &Limits,
) -> Result<BTreeMap<String, String>, Diagnostic> {
    let plain = file.open(secrets, limits)?;
    let values = if file.layout == Layout::Binary {
        read_variable_file(path, &plain, limits)
    } else {
        let text = String::from_utf8_lossy(&plain);
        let json = json::to_string(&file.parse(&text, limits)?.value, Order::AsWritten);
        read_variable_file(path, json.as_bytes(), limits)
    };
    values.map(BTreeMap::from_iter).map_err(|errors| {
        let mut first = errors.into_iter().find(Diagnostic::is_error).unwrap_or_else(|| file.failure("it is damaged"));
        sops::withhold_content(&mut first, true);
        first
    })
}

impl Evaluator<'_> {
    /// The names in `data` are in the clear in the file, so only its values are sensitive, and `for_each` takes it.
    pub(super) fn sops_attributes(&self, SopsFile { path, bytes, input_type }: &SopsFile) -> Result<Value> {
        let not_sops = || Error::value(format!("The file {path:?} is not encrypted with SOPS"));
        let file = Encrypted::recognise(path, bytes).ok_or_else(not_sops)?;
        let is_raw = input_type.as_deref() == Some("raw");
        let file = if is_raw { file.taken_whole() } else { file };
        let limits = self.context.limits();
        let fatal = |why: Diagnostic| Error::from(why).fatal();
        let plain = file.open(self.secrets, limits).map_err(fatal)?;
        self.context.charge(plain.len())?;
        let raw = str::from_utf8(&plain).map_err(|_| Error::value(format!("What {path:?} holds is not UTF-8")))?;
        let mut leaves = BTreeMap::new();
        if !is_raw {
            flatten("", &file.parse(raw, limits).map_err(fatal)?, &mut leaves);
        }
        let secret = |text: &str| self.context.secret(Value::string(text), Mark::Sensitive);
        let data = leaves.iter().map(|(name, text)| (normalized(name).into(), secret(text))).collect();
        self.context.object(vec![
            ("id".into(), Value::string("-")),
            ("source_file".into(), path.clone().into()),
            ("input_type".into(), input_type.clone().map_or(Value::null(Type::String), Value::from)),
            ("data".into(), Value::map(Type::String, data)),
            ("raw".into(), secret(raw)),
        ])
    }
}

/// Names each leaf by the way to it, as in `db.hosts.0`.
fn flatten(name: &str, node: &Node<'_>, leaves: &mut BTreeMap<String, String>) {
    let inner = |step: &str| if name.is_empty() { step.to_owned() } else { format!("{name}.{step}") };
    match &node.value {
        data::Value::Object(members) => {
            members.iter().for_each(|member| flatten(&inner(&member.name), &member.node, leaves))
        }
        data::Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| flatten(&inner(&index.to_string()), item, leaves));
        }
        data::Value::String(text) | data::Value::Plain(text) => drop(leaves.insert(name.to_owned(), text.to_string())),
        other => drop(leaves.insert(name.to_owned(), json::to_string(other, Order::AsWritten))),
    }
}
