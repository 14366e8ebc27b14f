//! Reads and validates a configuration. Each folder is checked once, with no Consul and no expansion.

mod calls;
mod decode;
mod early;
mod idle;
mod named_paths;
mod overrides;
mod resource;
mod validate;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use decode::is_reserved;
pub use named_paths::{NamedPath, file_calls, named_path, named_paths};

use self::early::Early;
use super::git_modules::{GitRevision, is_mounted, is_withheld, split_mount};
use super::graph::Dependencies;
use super::module::Module;
use super::report::{Report, Sources, SpanSet, invalid, warning};
use super::schema::json_role;
use super::secrets::Secrets;
use super::{Configuration, Options, Rehearsal, Sent};
use crate::config::paths;
use crate::config::sops::Encrypted;
use crate::hcl::syntax::json::{self, Role};
use crate::hcl::syntax::{Body, Input, parse_body};
use crate::hcl::{Context, Error, FileSystem, Name, Result, Span, Surroundings, Value, path, suggestion, to_json};
use crate::model::{Code, Diagnostic, FileKind, FileSource, Files, Globs, Limits};

/// Where a configuration comes from.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub files: &'a dyn FileSource,
    /// The same files, for the functions in a module's source.
    pub system: &'a dyn FileSystem,
    /// Puts a revision's files among the others. It returns false if it cannot.
    pub mount: &'a dyn Fn(&GitRevision) -> Result<bool, Diagnostic>,
}

/// The result has no files of its own yet.
pub fn load(options: &Options, supply: Supply<'_>, known: &Rehearsal<'_>) -> Result<Configuration, Vec<Diagnostic>> {
    let root = &options.root;
    let limits = known.limits;
    let mut loader = Loader::new(supply, limits);
    let var_files = options.var_files.iter().map(|name| loader.var_file(root, name)).collect::<Result<Vec<_>, _>>()?;
    let file_values = loader.variable_files(root, &var_files)?;
    let surroundings =
        Surroundings { files: supply.system, folder: root, out_of_time: known.out_of_time, ..Surroundings::none() };
    let mut context = Context::new(limits, surroundings);
    context.withhold_time_and_chance();
    let early = Early { context, root, known, file_values: &file_values, consulted: Default::default() };
    loader.module(root, &early, None).map_err(Error::into_diagnostic)?;
    let chosen_by = early.consulted.take();

    let Loader { mut report, mut sources, mut hidden, modules, deferred, encrypted_var_files, .. } = loader;
    for (name, (_, span)) in &file_values {
        if let Some(root) = modules.last().filter(|root| !root.incomplete && root.variable(name).is_none()) {
            report.add(root.unused_variable(name).at(*span));
        }
    }
    let dependencies = if modules.iter().any(|module| module.incomplete) {
        Dependencies::default()
    } else {
        Dependencies::build(&modules, limits, &mut report)
    };
    hidden.extend(Secrets::find(&modules, &Globs::default()).spans);
    sources.hide(hidden);
    let failed = report.has_errors();
    let warnings = report.finish(&sources, &SpanSet::default());
    if failed {
        return Err(warnings);
    }
    let root = root.clone();
    let sent = Sent::default();
    let fetched = Vec::new();
    Ok(Configuration {
        root,
        sent,
        sources,
        modules,
        dependencies,
        file_values,
        var_files,
        encrypted_var_files,
        fetched,
        chosen_by,
        deferred,
        warnings,
    })
}

/// Whether `path` is named like a module's source file, in either syntax.
pub fn is_terraform_file(path: &str) -> bool {
    module_file(paths::name(path)).is_some()
}

/// Whether `path` is named like a file that [`Configuration::load`] reads.
pub fn is_source_file(path: &str) -> bool {
    is_terraform_file(path) || variable_file_rank(paths::name(path)).is_some()
}

/// Reads a tfvars file, in either syntax, into JSON text by variable name.
pub fn read_variable_file(
    name: &str,
    bytes: &[u8],
    limits: &Limits,
) -> Result<BTreeMap<String, String>, Vec<Diagnostic>> {
    let none = Sent::default();
    let mut loader = Loader::new(Supply { files: &none.files, system: &none, mount: &|_| Ok(false) }, limits);
    let mut texts = BTreeMap::new();
    for (name, (value, _)) in loader.variable_file(name, &bytes.into()) {
        texts.extend(loader.report.ok(to_json(&loader.constants, &value)).map(|json| (name.to_string(), json)));
    }
    loader.sources.hide(loader.hidden);
    if loader.report.has_errors() { Err(loader.report.finish(&loader.sources, &SpanSet::default())) } else { Ok(texts) }
}

struct Loader<'a> {
    supply: Supply<'a>,
    constants: Context<'static>,
    report: Report,
    sources: Sources,
    /// Where a secret may be, though nothing says that one is.
    hidden: Vec<Span>,
    modules: Vec<Module>,
    /// By folder.
    loaded: HashMap<String, calls::Loaded>,
    calling: Vec<String>,
    deferred: Vec<Error>,
    encrypted_var_files: Vec<(String, BTreeSet<Name>)>,
}

impl<'a> Loader<'a> {
    fn new(supply: Supply<'a>, limits: &Limits) -> Self {
        let (report, sources, hidden, modules, loaded, calling, deferred, encrypted_var_files) = Default::default();
        let constants = Context::new(limits, Surroundings::none());
        Self { supply, constants, report, sources, hidden, modules, loaded, calling, deferred, encrypted_var_files }
    }

    fn decode_folder(&mut self, folder: &str) -> Result<Module> {
        let files = &self.supply.files.take(folder, 1, &|path| is_source_file(path) && !is_withheld(path))?;
        let mut blocks = Vec::new();
        let mut overriding = Vec::new();
        let mut incomplete = false;
        let mut found = false;
        for (full, bytes) in files {
            let Some(stem) = module_file(paths::name(full)) else { continue };
            if is_shadowed(files, full) {
                continue;
            }
            let (mut body, complete) = self.parse(full, bytes, json_role);
            incomplete = incomplete || !complete;
            found = true;
            decode::check_file(&mut body, &mut self.report);
            let is_override = stem == "override" || stem.ends_with("_override");
            if is_override { &mut overriding } else { &mut blocks }.append(&mut body.blocks);
        }
        if !found {
            return Err(self.no_module(folder));
        }
        if !incomplete {
            overrides::apply(&mut blocks, overriding, &mut self.report);
        }
        let module = Module { folder: folder.to_owned(), incomplete, ..Module::default() };
        let constants = &self.constants;
        let report = &mut self.report;
        let is_root = self.calling.is_empty();
        let mut decoder = decode::Decoder { module, constants, report, is_root, credentials: Vec::new() };
        blocks.into_iter().for_each(|block| decoder.block(block));
        self.sources.note_credentials(decoder.credentials);
        Ok(decoder.module)
    }

    fn no_module(&self, folder: &str) -> Error {
        let (mount, folder) = split_mount(folder);
        let depth = folder.matches('/').count() + 5;
        let near =
            (!self.report.is_full()).then(|| self.supply.files.list(mount, depth).ok()).flatten().unwrap_or_default();
        let files = near.iter().filter_map(|name| split_mount(name).1.rsplit_once('/'));
        let mut folders: Vec<_> = files.filter(|(_, name)| module_file(name).is_some()).map(|(at, _)| at).collect();
        folders.dedup();
        let detail = match (suggestion(folder, folders.iter().copied()), folders.first()) {
            (hint, _) if !hint.is_empty() => hint,
            (_, Some(other)) if self.calling.is_empty() => {
                format!("Set root to a folder that has some, such as {other:?}.")
            }
            _ if self.calling.is_empty() => "To delete the keys, make a destroy plan.".to_owned(),
            _ if is_mounted(mount) => "Check the source's folder and ref.".to_owned(),
            _ => "Upload the folder with the rest of the configuration.".to_owned(),
        };
        let place = if folder.is_empty() { "at the top".to_owned() } else { format!("in the folder {folder:?}") };
        Error::new(Code::InvalidConfig, format!("There are no .tf files {place}")).detail(detail)
    }

    /// What could be parsed, and whether that is all.
    fn parse(&mut self, name: &str, bytes: &Arc<[u8]>, schema: json::Schema) -> (Body, bool) {
        let limits = self.constants.limits();
        let Some(source) = self.sources.add(name, bytes) else {
            self.report.add(Error::new(Code::LimitExceeded, "The source files exceed 4 GiB"));
            return (Body::default(), false);
        };
        let parsed = Input::of(source).and_then(|input| {
            // Nothing in the native syntax starts with a brace, and a pipe has no file ending.
            if without_ending(name, ".json").is_some() || source.bytes().trim_ascii_start().starts_with(b"{") {
                Ok((json::parse_body(input, limits, schema)?, Vec::new()))
            } else {
                Ok(parse_body(input, limits))
            }
        });
        let (body, errors) = parsed.unwrap_or_else(|error| (Body::default(), vec![error]));
        let complete = errors.is_empty();
        // What a broken part holds cannot be traced, so any sign of a secret hides the whole file.
        let mentions = |word: &&str| memchr::memmem::find(source.bytes(), word.as_bytes()).is_some();
        if !complete && ["sensitive", "token", "password", "secret"].iter().any(mentions) {
            self.hidden.push(source.span());
        }
        errors.into_iter().for_each(|error| self.report.add(error));
        (body, complete)
    }

    /// The path from the top of one of `var_files`.
    fn var_file(&self, root: &str, name: &str) -> Result<String, Diagnostic> {
        let error =
            |problem| Diagnostic::error(Code::InvalidConfig, format!("The file {name:?} in var_files {problem}"));
        let Some(path) = path::resolve(root, name) else {
            if !name.starts_with('/') {
                self.supply.system.note_outside();
            }
            return Err(error("lies outside the configuration's files"));
        };
        if self.supply.files.kind(&path)? == Some(FileKind::File) && !paths::is_clutter(&path) {
            return Ok(path);
        }
        let beside =
            self.supply.files.list(path.rsplit_once('/').map_or("", |(folder, _)| folder), 1).unwrap_or_default();
        let hint = suggestion(paths::name(&path), beside.iter().map(|path| paths::name(path)));
        Err(error("is not there").detail(if hint.is_empty() { "Its path starts at root." } else { &hint }))
    }

    /// A later file's value replaces an earlier one's.
    fn variable_files(&mut self, root: &str, named: &[String]) -> Result<BTreeMap<Name, (Value, Span)>, Diagnostic> {
        let rank = |path: &str| variable_file_rank(paths::name(path));
        let mut ranked = Vec::from_iter(self.supply.files.take(root, 1, &|path| rank(path).is_some())?);
        ranked.sort_by_key(|(path, _)| rank(path));
        for path in named {
            ranked.retain(|(earlier, _)| earlier != path);
            ranked.extend(self.supply.files.read(&[path])?);
        }
        let mut values = BTreeMap::new();
        for (path, bytes) in &ranked {
            if Encrypted::recognise(path, bytes).is_some() {
                self.encrypted_var_files.push((path.clone(), BTreeSet::new()));
                continue;
            }
            let given = self.variable_file(path, bytes);
            for (_, overruled) in &mut self.encrypted_var_files {
                overruled.extend(given.iter().map(|(name, _)| name.clone()));
            }
            values.extend(given);
        }
        Ok(values)
    }

    fn variable_file(&mut self, name: &str, bytes: &Arc<[u8]>) -> Vec<(Name, (Value, Span))> {
        let (body, _) = self.parse(name, bytes, |_, _| Role::Constant);
        self.hidden.extend(self.sources.last_span());
        for block in &body.blocks {
            self.report.add(invalid("A tfvars file holds no blocks", block.span).detail("Write name = value."));
        }
        let values = body.attributes.into_iter().filter_map(|attribute| {
            let value = self.constants.constant(&attribute.value).map_err(|error| error.redacted_if(true));
            Some((attribute.name, (self.report.ok(value)?, attribute.value.span)))
        });
        values.collect()
    }
}

impl Module {
    pub fn unused_variable(&self, name: &str) -> Error {
        let declared = self.all(super::module::Namespace::Variable).map(|(name, _)| &**name);
        warning(Code::UnusedVariable, format!("The variable {name:?} is given a value, but is not declared"))
            .detail(suggestion(name, declared))
    }
}

/// The name without its ending, if it is that of a module's source file.
fn module_file(name: &str) -> Option<&str> {
    if name.starts_with('.') || name.contains('/') {
        return None;
    }
    let native = without_ending(name, ".json").unwrap_or(name);
    without_ending(native, ".tf").or(without_ending(native, ".tofu"))
}

/// As in OpenTofu, `main.tofu` stands in for `main.tf`.
fn is_shadowed(files: &Files, name: &str) -> bool {
    let twin = |ending: &str, other: &str| Some(format!("{}{other}", without_ending(name, ending)?));
    twin(".tf", ".tofu").or_else(|| twin(".tf.json", ".tofu.json")).is_some_and(|twin| files.contains_key(&twin))
}

/// A file of a higher rank overrules one of a lower.
fn variable_file_rank(name: &str) -> Option<u8> {
    let name = name.to_ascii_lowercase();
    match name.strip_suffix(".json").unwrap_or(&name) {
        "terraform.tfvars" => Some(0),
        // macOS puts a binary `._name` beside each file in an archive.
        stem => (stem.ends_with(".auto.tfvars") && !name.contains('/') && !name.starts_with("._")).then_some(1),
    }
}

/// In any letter case: to pass over `Keys.TF` would be to plan the deletion of its keys.
fn without_ending<'a>(name: &'a str, ending: &str) -> Option<&'a str> {
    let (stem, found) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    found.eq_ignore_ascii_case(ending).then_some(stem)
}
