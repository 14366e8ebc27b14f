//! Functions on paths, files and templates. They see the configuration's files, and never a disk.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::definition::{Arguments, Function, function};
use super::encoding::to_base64;
use crate::hcl::syntax::{Expr, Input, Node, Step, parse_template, walk};
use crate::hcl::{
    Context, Error, Pattern, Result, Scope, Source, Surroundings, Type, Value, not_sent, path, print, suggestion,
};
use crate::model::{Code, FileKind};

pub const FUNCTIONS: &[Function] = &[
    function("abspath", 1..=1, abspath),
    function("basename", 1..=1, basename),
    function("dirname", 1..=1, dirname),
    function("file", 1..=1, file),
    function("filebase64", 1..=1, |a| to_base64(a, &read(a)?.1)),
    function("fileexists", 1..=1, fileexists),
    function("fileset", 2..=2, fileset),
    function("templatefile", 2..=2, templatefile),
    function("templatestring", 2..=2, templatestring),
];

/// Where `abspath` says that the files are.
const MOUNT: &str = "/configuration";

/// Compiling a pattern and going through a folder count as reading this many bytes.
const PATTERN_WORK: usize = 1 << 16;

/// The name and the content of the file that the first argument names.
pub fn read(a: &Arguments<'_>) -> Result<(String, Bytes)> {
    let name = resolve(a, &a.text(0)?)?;
    let files = a.context.surroundings.files;
    let Some(bytes) = files.read(&name)? else {
        let hint = if a.context.catching.get() { String::new() } else { files.suggestion(&name) };
        return Err(a.invalid(0, format!("The configuration has no file {}. {hint}", print::excerpt(&a[0])).trim_end()));
    };
    a.context.work(bytes.len()).map(|()| (name, bytes))
}

/// The path from the top of the files. `None` if it lies outside them.
pub fn locate(context: &Context<'_>, given: &str) -> Option<String> {
    let Surroundings { files, folder, .. } = context.surroundings;
    let resolved = match given.strip_prefix(MOUNT).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => path::resolve("", &format!(".{rest}")),
        None if given.starts_with('/') || given.starts_with("~/") => return None,
        None => path::resolve(folder, given),
    };
    if resolved.is_none() {
        files.note_outside();
    }
    resolved
}

fn resolve(a: &Arguments<'_>, given: &str) -> Result<String> {
    locate(a.context, given).ok_or_else(|| {
        let shown = print::excerpt(&a[0]);
        not_sent(format!("{shown} leads outside the configuration's files. Send a folder that holds it, and set root."))
    })
}

fn abspath(a: &Arguments<'_>) -> Result<Value> {
    let given = a.text(0)?;
    let folder = a.context.surroundings.folder;
    let whole = if given.starts_with('/') { given.to_string() } else { format!("{MOUNT}/{folder}/{given}") };
    Ok(path::clean(&whole).into())
}

fn basename(a: &Arguments<'_>) -> Result<Value> {
    let given = a.text(0)?;
    let fallback = if given.is_empty() { "." } else { "/" };
    Ok(Value::string(given.rsplit('/').find(|segment| !segment.is_empty()).unwrap_or(fallback)))
}

fn dirname(a: &Arguments<'_>) -> Result<Value> {
    let given = a.text(0)?;
    Ok(path::clean(given.rfind('/').map_or("", |last| &given[..=last])).into())
}

fn file(a: &Arguments<'_>) -> Result<Value> {
    let (name, bytes) = read(a)?;
    if let Some(text) = a.context.texts.borrow().get(&name) {
        return Ok(text.clone());
    }
    let text = std::str::from_utf8(&bytes).map_err(|_| a.invalid(0, "The file is not UTF-8. Use filebase64."))?;
    Ok(a.context.texts.borrow_mut().entry(name).or_insert(Value::string(text)).clone())
}

fn fileexists(a: &Arguments<'_>) -> Result<Value> {
    match a.context.surroundings.files.kind(&resolve(a, &a.text(0)?)?)? {
        Some(FileKind::Folder) => Err(a.invalid(0, "It is a folder.")),
        kind => Ok(kind.is_some().into()),
    }
}

/// As in OpenTofu, the folder and the pattern are joined, so a wildcard counts in either.
fn fileset(a: &Arguments<'_>) -> Result<Value> {
    let given = a.text(0)?;
    let folder = resolve(a, &given)?;
    let whole = path::clean(&format!("{}/{}", if given.is_empty() { "." } else { &given }, a.text(1)?));
    // The segments before the first wildcard say where to look.
    let fixed = whole.find(['*', '?', '[', '{', '\\']).map_or(&*whole, |wildcard| &whole[..wildcard]);
    let (start, rest) = whole.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let pattern = Pattern::new(resolve(a, start)?, rest).map_err(|problem| a.invalid(1, format!("It {problem}.")))?;
    a.context.work(PATTERN_WORK)?;
    let found = a.context.surroundings.files.find(&pattern)?;
    a.context.charge(found.iter().map(|name| size_of::<Value>() + name.len()).sum())?;
    Ok(Value::set(Type::String, found.iter().map(|name| path::relative(&folder, name).into()).collect()))
}

fn templatefile(a: &Arguments<'_>) -> Result<Value> {
    let (name, bytes) = read(a)?;
    let source = Source::new(&name, bytes, 0);
    let cached = a.context.templates.borrow().get(&name).cloned();
    let template = match cached {
        Some(template) => template,
        None => {
            let template = Rc::new(parse(a, &source)?);
            a.context.templates.borrow_mut().insert(name, template.clone());
            template
        }
    };
    render(a, &template, &source)
}

fn templatestring(a: &Arguments<'_>) -> Result<Value> {
    let source = Source::new("the template", Bytes::from_owner(Arc::<[u8]>::from(a.text(0)?)), 0);
    render(a, &parse(a, &source)?, &source)
}

fn parse(a: &Arguments<'_>, source: &Source) -> Result<Expr> {
    let lines_and_parts = memchr::memchr2_iter(b'\n', b'{', source.bytes()).count();
    a.context.charge_elements(lines_and_parts)?;
    let template = Input::of(source).and_then(|input| parse_template(input, a.context.limits()));
    template.map_err(|error| in_template(a, source, error))
}

fn render(a: &Arguments<'_>, template: &Expr, source: &Source) -> Result<Value> {
    let variables = Variables(&a[1]);
    a[1].entries().ok_or_else(|| a.wrong_kind(1, "a map or an object"))?;
    let mut missing = Ok(());
    walk(template, &mut |node, _| {
        if let (Node::Reference(name, _, span), Ok(())) = (node, &missing) {
            missing = variables.lookup(name, &[]).map(drop).map_err(|error| error.at(span));
        }
    });
    let depth = a.context.template_depth.get();
    if depth >= a.context.nesting() {
        return Err(Error::limit("Templates include each other too deeply", "nesting", a.context.nesting()));
    }
    a.context.template_depth.set(depth + 1);
    let result = missing.and_then(|()| (a.evaluate)(template, &variables));
    a.context.template_depth.set(depth);
    result.map_err(|error| in_template(a, source, error))
}

/// A template is not among the files that spans point into, so its error moves to the call.
fn in_template(a: &Arguments<'_>, source: &Source, error: Error) -> Error {
    let place = source.place(error.span().unwrap_or_default());
    let code = error.diagnostic().code;
    let error = error.explaining(code, "The template cannot be rendered").at(a.call.name_span);
    if error.is_fatal() || error.is_unknown() {
        return error;
    }
    let detail = format!("In {}:{}:{}: {}", place.file, place.line, place.column, error.diagnostic().detail);
    error.detail(detail)
}

struct Variables<'a>(&'a Value);

impl Scope for Variables<'_> {
    fn lookup(&self, root: &str, _: &[Step]) -> Result<(Value, usize)> {
        self.0.get(root).map(|value| (value.clone(), 0)).ok_or_else(|| {
            let names = self.0.entries().into_iter().flatten().map(|(name, _)| &**name);
            Error::new(Code::InvalidReference, format!("The variable {root:?} is not given"))
                .detail(suggestion(root, names))
        })
    }
}
