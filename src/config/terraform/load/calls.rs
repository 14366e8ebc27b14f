//! Follows module calls, from each `source` to the folder that it names.

use super::early::{Caller, Early, EarlyScope};
use super::loader::{Loaded, Loader};
use super::{idle, validate};
use crate::config::terraform::files::git_modules::{outside_repository, parse_source, split_mount, under};
use crate::config::terraform::module::{Call, Definition, Item};
use crate::config::terraform::report::{invalid, unsupported, warning};
use crate::hcl::syntax::Expr;
use crate::hcl::{Error, Result, path};
use crate::model::Code;

/// A folder whose sources depend on its arguments is read again for each call, and calls multiply down the tree.
const MOST_READINGS: usize = 10_000;

impl Loader<'_> {
    /// Loads a folder and all that it calls. The error is one for the call to answer for.
    pub(super) fn module(&mut self, folder: &str, early: &Early<'_>, caller: Option<Caller<'_>>) -> Result<Loaded> {
        if let Some(first) = self.calling.iter().position(|outer| outer == folder) {
            let round = self.calling[first..].iter().map(String::as_str).chain([folder]);
            let round: Vec<_> = round.map(|folder| format!("./{folder}")).collect();
            return Err(Error::new(Code::Cycle, "The module calls itself").detail(round.join(" → ")));
        }
        let known = self.loaded.get(folder).copied();
        let deepest = self.constants.limits().module_depth;
        if self.calling.len() + known.map_or(0, |(_, height)| height) > deepest {
            return Err(Error::limit("Modules are nested too deeply", "module_depth", deepest));
        }
        if let Some(known) = known {
            return Ok(known);
        } else if self.modules.len() - self.loaded.len() > MOST_READINGS {
            return Err(Error::new(Code::LimitExceeded, "Too many calls choose their modules by their arguments"));
        }
        let mut module = self.decode_folder(folder)?;
        self.calling.push(folder.to_owned());
        let scope = EarlyScope::new(early, &module, caller);
        let mut follow = |item: &Item| {
            let (call, source) = item.as_call().and_then(|call| Some((call, call.source.as_ref()?)))?;
            // What a broken file lacks would only give more errors.
            if module.incomplete && source.as_string().is_none() {
                return None;
            }
            let called = self
                .called_folder(folder, item, call, source, &scope)
                .and_then(|called| called.map(|called| self.module(&called, early, Some((call, &scope)))).transpose());
            self.report.ok(called.map_err(|error| error.within(source.span))).flatten()
        };
        let called: Vec<Option<Loaded>> = module.items.iter().map(&mut follow).collect();
        let is_same_for_all_calls = !scope.uses_arguments.get();
        self.calling.pop();

        let loaded = (self.modules.len(), called.iter().flatten().map(|(_, below)| below + 1).max().unwrap_or(0));
        for (item, called) in module.items.iter_mut().zip(called) {
            if let Definition::Call(call) = &mut item.definition {
                call.module = called.map(|(index, _)| index);
            }
        }
        validate::validate(&mut module, &self.modules, &mut self.report);
        idle::mark_idle_variables(&mut module, &self.modules);
        self.modules.push(module);
        if is_same_for_all_calls {
            self.loaded.insert(folder.to_owned(), loaded);
        }
        Ok(loaded)
    }

    /// `None` if it cannot be told or fetched yet.
    fn called_folder(
        &mut self,
        from: &str,
        item: &Item,
        call: &Call,
        expr: &Expr,
        scope: &EarlyScope<'_>,
    ) -> Result<Option<String>> {
        let source = match scope.source(expr) {
            Err(error) if error.is_unknown() => return Ok(self.defer(item, expr, &error.diagnostic().detail)),
            source => source?,
        };
        let local = source.replace('\\', "/");
        let is_local = local.starts_with("./") || local.starts_with("../") || local == "." || local == "..";
        let git = if is_local { None } else { Some(parse_source(&source)?.ok_or_else(|| not_fetched(expr))?) };
        if let Some(version) = call.version {
            return Err(invalid("Only a module from a registry has a version", version));
        }
        match git {
            None => self.local_folder(from, &local).map(Some),
            Some((revision, folder)) if (self.supply.mount)(&revision)? => Ok(Some(under(&revision.mount(), folder))),
            Some((revision, _)) => Ok(self.defer(item, expr, &format!("Only the server fetches {revision}."))),
        }
    }

    fn local_folder(&self, from: &str, source: &str) -> Result<String> {
        let (mount, within) = split_mount(from);
        match path::resolve(within, source) {
            Some(folder) => Ok(under(mount, folder)),
            None if !mount.is_empty() => Err(outside_repository()),
            None => {
                self.supply.system.note_outside();
                Err(Error::new(
                    Code::InvalidConfig,
                    format!("The source {source:?} lies outside the configuration's files"),
                )
                .detail("Upload a folder that holds both modules, and set root to the one to start from."))
            }
        }
    }

    fn defer(&mut self, item: &Item, source: &Expr, reason: &str) -> Option<String> {
        let address = item.address();
        let span = source.span;
        self.report
            .add(warning(Code::ModuleNotChecked, format!("{address} could not be checked")).detail(reason).at(span));
        self.deferred.push(
            Error::new(Code::InvalidVariable, format!("The source of {address} is not known")).detail(reason).at(span),
        );
        None
    }
}

fn not_fetched(source: &Expr) -> Error {
    unsupported("The module's source is neither a local folder nor in git", source.span).detail(
        "A folder starts with ./ or ../. For a module from a registry, give its repository: \
         git::https://github.com/OWNER/NAME.git//FOLDER?ref=TAG.",
    )
}
