//! Reads and parses the files of one folder, and the tfvars files.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;

use super::file_names::{is_shadowed, is_source_file, module_file, variable_file_rank, without_ending};
use super::{decode, overrides};
use crate::config::paths;
use crate::config::sops::Encrypted;
use crate::config::terraform::files::git_modules::{GitRevision, is_mounted, is_withheld, split_mount};
use crate::config::terraform::module::Module;
use crate::config::terraform::report::{Report, Sources, invalid};
use crate::config::terraform::schema::json_role;
use crate::hcl::syntax::json::{self, Role};
use crate::hcl::syntax::{Body, Input, parse_body};
use crate::hcl::{Context, Error, FileSystem, Name, Result, Span, Surroundings, Value, path, suggestion};
use crate::model::{Code, Diagnostic, FileKind, FileSource, Limits};

/// Where a configuration comes from.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub files: &'a dyn FileSource,
    /// The same files, for the functions in a module's source.
    pub system: &'a dyn FileSystem,
    /// Puts a revision's files among the others. It returns false if it cannot.
    pub mount: &'a dyn Fn(&GitRevision) -> Result<bool, Diagnostic>,
}

pub struct Loader<'a> {
    pub(super) supply: Supply<'a>,
    pub(super) constants: Context<'static>,
    pub(super) report: Report,
    pub(super) sources: Sources,
    /// Where a secret may be, though nothing says that one is.
    pub(super) hidden: Vec<Span>,
    pub(super) modules: Vec<Module>,
    /// By folder.
    pub(super) loaded: HashMap<String, Loaded>,
    pub(super) calling: Vec<String>,
    pub(super) deferred: Vec<Error>,
    pub(super) encrypted_var_files: Vec<(String, BTreeSet<Name>)>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(supply: Supply<'a>, limits: &Limits) -> Self {
        let (report, sources, hidden, modules, loaded, calling, deferred, encrypted_var_files) = Default::default();
        let constants = Context::new(limits, Surroundings::none());
        Self { supply, constants, report, sources, hidden, modules, loaded, calling, deferred, encrypted_var_files }
    }

    pub(super) fn decode_folder(&mut self, folder: &str) -> Result<Module> {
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
            (incomplete, found) = (incomplete || !complete, true);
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
    fn parse(&mut self, name: &str, bytes: &Bytes, schema: json::Schema) -> (Body, bool) {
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
    pub(super) fn var_file(&self, root: &str, name: &str) -> Result<String, Diagnostic> {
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
    pub(super) fn variable_files(
        &mut self,
        root: &str,
        named: &[String],
    ) -> Result<BTreeMap<Name, (Value, Span)>, Diagnostic> {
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

    pub(super) fn variable_file(&mut self, name: &str, bytes: &Bytes) -> Vec<(Name, (Value, Span))> {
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

/// A module, and how deep the calls in it go.
pub type Loaded = (usize, usize);
