//! Where a repository is, and the checks that keep its URL and branch from becoming options of `git`.

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Forge {
    Github,
    Gitlab,
    /// Forgejo too.
    Gitea,
    Bitbucket,
}

#[derive(Clone, Debug)]
pub struct Remote {
    /// `https://`, `http://`, `ssh://`, `user@host:path`, `file://` or an absolute path.
    pub url: String,
    pub forge: Forge,
    /// For fetching over HTTP and for the API. For fetching alone it may be `user:password`.
    pub token: Option<SecretString>,
    /// The API's root, where it does not follow from `url`.
    pub api_url: Option<String>,
}

impl Remote {
    /// The messages do not repeat the URL, which may hold a password.
    pub fn validate(&self) -> Result<(), Error> {
        self.parsed_url()?;
        if self.token().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(invalid("the token has a space, or a character that is not ASCII"));
        }
        let is_plain = |url: Url| is_http(&url) && url.authority().split('@').count() == 1 && url.query().is_none();
        if self.api_url.as_deref().is_some_and(|text| !Url::parse(text).is_ok_and(is_plain)) {
            return Err(invalid("api_url must be an https:// or http:// URL without a user or a query"));
        }
        Ok(())
    }

    /// Whether `url` names this repository, perhaps over SSH where this is HTTPS, or with another letter case or `.git`.
    pub fn is_named_by(&self, url: &str) -> bool {
        let (Ok(own), Ok(other)) = (self.parsed_url(), parse_url(url)) else { return false };
        let path = |url: &Url| url.path().trim_matches('/').trim_end_matches(".git").to_owned();
        let host = |url: &Url| url.host_str().unwrap_or_default().to_lowercase();
        // One host has one port for HTTP and another for SSH.
        let is_same_port = own.port() == other.port() || is_http(&own) != is_http(&other);
        let is_same_path = if own.scheme() == "file" {
            path(&own) == path(&other)
        } else {
            path(&own).eq_ignore_ascii_case(&path(&other))
        };
        host(&own) == host(&other) && is_same_port && is_same_path
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.expose_secret().trim()).filter(|token| !token.is_empty())
    }

    /// The URL in its long form, for taking apart.
    pub(super) fn parsed_url(&self) -> Result<Url, Error> {
        parse_url(&self.url)
    }
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let unknown = || invalid("the URL must be https://, http://, ssh://, user@host:path, file:// or an absolute path");
    if text.starts_with('-') || text.contains(char::is_control) || text.contains('\\') || text.trim() != text {
        return Err(unknown());
    }
    if text.starts_with('/') {
        return Url::from_file_path(text).map_err(|()| unknown());
    }
    let long_form = match text.split_once(':') {
        Some(("https" | "http" | "ssh" | "file", rest)) if rest.starts_with("//") => text.to_owned(),
        // Two colons would name a helper program, and two slashes another scheme.
        Some((host, path)) if !host.contains('/') && !path.starts_with([':', '-']) && !path.starts_with("//") => {
            if path.is_empty() || path.contains('@') || matches!(host, "https" | "http" | "ssh" | "file") {
                return Err(unknown());
            }
            format!("ssh://{host}/{}", path.trim_start_matches('/'))
        }
        _ => return Err(unknown()),
    };
    let url = Url::parse(&long_form).map_err(|_| unknown())?;
    if url.password().is_some() || (is_http(&url) && !url.username().is_empty()) {
        return Err(invalid("the URL may not hold a user or password; give the repository a token instead"));
    }
    let is_name = |name: &str| {
        !name.starts_with('-') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-[]:".contains(&byte))
    };
    let host = url.host_str().unwrap_or_default();
    let lacks_host = host.is_empty() && url.scheme() != "file";
    if lacks_host || !is_name(host) || !is_name(url.username()) || url.query().or(url.fragment()).is_some() {
        return Err(unknown());
    }
    Ok(url)
}

/// The rules of `git check-ref-format --branch`.
pub fn validate_branch(name: &str) -> Result<(), Error> {
    let is_good_segment =
        |segment: &str| !(segment.is_empty() || segment.starts_with('.') || segment.ends_with(".lock"));
    let is_good = name.len() <= 1024
        && name.split('/').all(is_good_segment)
        && !name.contains(|character: char| character.is_control() || " ~^:?*[\\".contains(character))
        && !(name.starts_with('-') || name.ends_with('.') || name.contains("..") || name.contains("@{"))
        && !matches!(name, "@" | "HEAD");
    if is_good { Ok(()) } else { Err(Error::Invalid(format!("{name:?} is not a valid branch name"))) }
}

pub(super) fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn invalid(problem: &str) -> Error {
    Error::Invalid(problem.to_owned())
}
