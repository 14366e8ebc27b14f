//! The named resource that says where to learn of readers.

use serde_json::{Value, json};

use super::json::{NewReaderSource, SourceKind};
use super::survey::PATIENCE;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::app::names::{check_name, given};
use crate::app::readers::follower::Answer;
use crate::app::readers::nomad_jobs::NomadJobs;
use crate::app::readers::template_files;
use crate::clients::git::validate_branch;
use crate::domain::{Secret, Settings};
use crate::edit::many::Many;
use crate::features::clusters::split_pem;
use crate::model::{Globs, SetupSection, path_problem};
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::records::{Cluster, NomadAccess, ReaderKind, ReaderSource, Repository, TemplateFiles};

const MOST_ENTRIES: usize = 1000;
const MOST_TEMPLATE_BYTES: usize = 4 << 20;

impl Resource for ReaderSource {
    const NOUN: &str = "reader";
    const SECTION: SetupSection = SetupSection::Readers;
    type Input = NewReaderSource;

    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, _: &Author) -> Result<Self> {
        check_name("reader", name)?;
        input.check_fields()?;
        let cluster = given(input.cluster.clone()).unwrap_or_else(|| Settings::DEFAULT_CLUSTER.to_owned());
        let datacenter = given(input.datacenter.clone());
        let old = old.map(|old| &old.kind);
        let kind = match input.kind {
            SourceKind::Nomad => ReaderKind::Nomad(nomad(input, old)?),
            SourceKind::Traefik => traefik(input)?,
            SourceKind::Templates => ReaderKind::Templates(templates(input, old)?),
            SourceKind::Declared => declared(input)?,
        };
        Ok(Self { name: name.to_owned(), cluster, datacenter, kind })
    }

    /// No answer quotes a template, so `files` is kept like a secret.
    fn shape(&self) -> Shape {
        Shape::of(json!(self), &["token", "client_key", "files"])
    }

    fn audit_detail(&self, old: Option<&Self>) -> Option<Value> {
        let kind = SourceKind::of(&self.kind);
        Some(json!({"kind": kind, "cluster": self.cluster, "datacenter": self.datacenter, "created": old.is_none()}))
    }

    async fn follow(many: &mut Many, Replacement { name, old, new }: Replacement<'_, Self>) -> Result<Affected> {
        let Some(new) = new else { return Ok(Affected::default()) };
        let tx = &mut many.tx;
        if new.cluster != Settings::DEFAULT_CLUSTER && tx.registry_get::<Cluster>(&new.cluster).await?.is_none() {
            return Err(Error::in_field("cluster", format!("there is no cluster {:?}", new.cluster)));
        }
        if let Some(repository) = new.repository()
            && tx.registry_get::<Repository>(repository).await?.is_none()
        {
            return Err(Error::in_field("repository", format!("there is no repository {repository:?}")));
        }
        let leads_elsewhere = match (old.map(|old| &old.kind), &new.kind) {
            (Some(ReaderKind::Nomad(old)), ReaderKind::Nomad(new)) => old.address != new.address,
            (old, new) => old != Some(new),
        };
        if leads_elsewhere {
            tx.known_readers_clear(name).await?;
        }
        Ok(Affected::default())
    }

    async fn after_delete(&self, app: &App, _: &Affected) -> Result<()> {
        app.readers.forget(&self.name).await;
        Ok(())
    }
}

impl Served for ReaderSource {
    const DOCS: Docs = Docs {
        tag: "readers",
        ids: ["source", "sources"],
        nouns: ["a source of readers", "the sources of readers"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`. One that does not answer is saved too, and `problem` says why.",
        get: "Needs `admin` on `*`. Its secrets and its templates are never shown.",
        delete: "Needs `admin` on `*`. Plans no longer heed its readers.",
    };
    type Body = NewReaderSource;
    type Shown = super::json::ReaderSource;

    async fn show(self, app: &App) -> Result<Self::Shown> {
        let answer = app.readers.of(self.clone()).await?.ask(PATIENCE).answer().await;
        Ok((self, answer).into())
    }
}

/// What each source has to say now. One that does not answer is saved all the same, since plans then warn of it.
pub async fn with_answers(app: &App, sources: Vec<ReaderSource>) -> Result<Vec<(ReaderSource, Answer)>> {
    let mut asked = Vec::new();
    for source in sources {
        asked.push(app.readers.of(source).await?.ask(PATIENCE));
    }
    let mut answers = Vec::new();
    for asked in asked {
        answers.push((asked.follower.source.clone(), asked.answer().await));
    }
    Ok(answers)
}

impl NewReaderSource {
    /// Refuses a field of another kind, which would otherwise be dropped without a word.
    fn check_fields(&self) -> Result<()> {
        let own: &[&str] = match self.kind {
            SourceKind::Nomad => &[
                "address",
                "token",
                "namespaces",
                "ca_cert",
                "client_cert",
                "client_key",
                "tls_server_name",
                "tls_verify",
            ],
            SourceKind::Traefik => &["root", "api"],
            SourceKind::Templates => {
                &["repository", "branch", "globs", "files", "env", "left_delimiter", "right_delimiter"]
            }
            SourceKind::Declared => &["needs", "reads"],
        };
        let fields = json!(self);
        for (field, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            if !own.contains(&&**field) && !["kind", "cluster", "datacenter"].contains(&&**field) {
                return Err(Error::field(
                    field,
                    format!("does not go with the kind {}, which takes {}", self.kind, own.join(", ")),
                ));
            }
            if value.as_array().map(Vec::len).or(value.as_object().map(|members| members.len())) > Some(MOST_ENTRIES) {
                return Err(Error::field(field, format!("has more than {MOST_ENTRIES} entries")));
            }
        }
        Ok(())
    }
}

fn nomad(input: NewReaderSource, old: Option<&ReaderKind>) -> Result<NomadAccess> {
    let address = given(input.address)
        .ok_or_else(|| Error::field("address", "is needed, such as https://nomad.example.com:4646"))?;
    // A stored credential is never sent to a new address.
    let (old_token, old_key) = match old {
        Some(ReaderKind::Nomad(old)) if old.address == address => (old.token.clone(), old.client_key.clone()),
        _ => (None, None),
    };
    let mut namespaces = input.namespaces.unwrap_or_default();
    let is_name =
        |name: &String| !name.is_empty() && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '-');
    if let Some(wrong) = namespaces.iter().find(|name| !is_name(name) && *name != "*") {
        return Err(Error::in_field("namespaces", format!("{wrong:?} is neither a namespace's name nor *")));
    }
    if namespaces.is_empty() || namespaces.iter().any(|name| name == "*") {
        namespaces = vec!["*".to_owned()];
    }
    let (client_cert, key_beside_it) = split_pem(&input.client_cert.unwrap_or_default());
    let access = NomadAccess {
        address,
        token: Secret::given_or(input.token, old_token),
        namespaces,
        ca_cert: input.ca_cert.and_then(|pem| split_pem(&pem).0),
        client_key: Secret::given_or(input.client_key.or(key_beside_it), client_cert.as_ref().and(old_key)),
        client_cert,
        tls_server_name: given(input.tls_server_name),
        tls_verify: input.tls_verify.unwrap_or(true),
    };
    NomadJobs::new(&access).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(access)
}

fn traefik(input: NewReaderSource) -> Result<ReaderKind> {
    let root = given(input.root).map_or("traefik".to_owned(), |root| root.trim_matches('/').to_owned());
    check_path("root", &root)?;
    let api = input.api.unwrap_or_default();
    for (index, address) in api.iter().enumerate() {
        let is_plain = |url: url::Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        if !url::Url::parse(address).is_ok_and(is_plain) {
            return Err(Error::field(
                format!("api[{index}]"),
                "must be an http:// or https:// address with no user in it",
            ));
        }
    }
    Ok(ReaderKind::Traefik { root, api })
}

fn templates(input: NewReaderSource, old: Option<&ReaderKind>) -> Result<TemplateFiles> {
    let mut source = TemplateFiles {
        repository: given(input.repository),
        branch: given(input.branch),
        globs: input.globs.unwrap_or_default(),
        files: input.files,
        env: input.env.unwrap_or_default(),
        left_delimiter: given(input.left_delimiter),
        right_delimiter: given(input.right_delimiter),
    };
    if source.repository.is_some() {
        if source.files.is_some() {
            return Err(Error::Invalid("give repository or files, not both".to_owned()));
        } else if source.globs.is_empty() {
            return Err(Error::field("globs", "is needed with a repository, such as [\"**/*.ctmpl\"]"));
        }
        Globs::new(&source.globs).map_err(|error| Error::in_field("globs", error))?;
        let branch = source.branch.get_or_insert_with(|| "main".to_owned());
        validate_branch(branch).map_err(|error| Error::in_field("branch", error))?;
        return Ok(source);
    }
    if source.branch.is_some() || !source.globs.is_empty() {
        return Err(Error::field("repository", "is needed with branch and globs"));
    }
    if let (None, Some(ReaderKind::Templates(old))) = (&source.files, old) {
        source.files = old.files.clone();
    }
    let files = source.files.as_ref().filter(|files| !files.is_empty());
    let files = files.ok_or_else(|| Error::Invalid("give files, or a repository and globs".to_owned()))?;
    if files.iter().map(|(path, text)| path.len() + text.len()).sum::<usize>() > MOST_TEMPLATE_BYTES {
        return Err(Error::field("files", format!("has more than {MOST_TEMPLATE_BYTES} bytes")));
    }
    for (path, text) in files {
        if let Some(error) = template_files::template(&source, path, text).syntax_error() {
            return Err(Error::in_field("files", format!("in {path:?}, {error}")));
        }
    }
    Ok(source)
}

fn declared(input: NewReaderSource) -> Result<ReaderKind> {
    let needs = input.needs.unwrap_or_default();
    let reads = input.reads.unwrap_or_default();
    if needs.is_empty() && reads.is_empty() {
        return Err(Error::Invalid("give needs, reads or both".to_owned()));
    }
    for (field, entries) in [("needs", &needs), ("reads", &reads)] {
        for (index, path) in entries.iter().enumerate() {
            check_path(&format!("{field}[{index}]"), path)?;
        }
    }
    Globs::new(&reads).map_err(|error| Error::in_field("reads", error))?;
    Ok(ReaderKind::Declared { needs, reads })
}

fn check_path(field: &str, path: &str) -> Result<()> {
    path_problem(path).map_or(Ok(()), |problem| Err(Error::in_field(field, format!("the path {problem}"))))
}
