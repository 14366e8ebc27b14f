//! Where Consul is and how to prove who we are, and the HTTP clients that follow from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HOST, HeaderMap, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Url};
use secrecy::{ExposeSecret, SecretString};

use super::Error;
use super::agent::MOST_IDLE;
use crate::clients::outbound;

#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// `host:port`, `http://…`, `https://…` or `unix:///path`. The first three may end in a path prefix.
    pub address: String,
    pub token: Option<SecretString>,
    pub datacenter: Option<String>,
    /// On Consul Enterprise, where the markers go, and the keys of a configuration that names none.
    pub namespace: Option<String>,
    pub partition: Option<String>,
    /// Trusted in place of the system's authorities.
    pub ca_pem: Option<String>,
    pub client_cert_pem: Option<String>,
    pub client_key_pem: Option<SecretString>,
    /// The name that the agent's certificate must have, if not the address's host.
    pub tls_server_name: Option<String>,
    pub tls_verify: bool,
}

/// An address, taken apart.
pub(super) struct Endpoint {
    /// What `/v1/…` is appended to.
    pub base: String,
    /// The same for each way to write one agent's address.
    pub agent: String,
    socket: Option<PathBuf>,
    /// The real host and its `Host` header, where `base` has the TLS server name in its place.
    renamed: Option<(String, String)>,
}

/// Resolves every name to one host, which lets a URL carry the TLS server name.
struct FixedHost(String);

impl ClientSettings {
    /// Reads the variables that the `consul` command reads.
    pub fn from_variables(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let text = |name: &str| lookup(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let file = |name: &str| text(name).map(|path| read_file(name, Path::new(&path))).transpose();
        let switch = |name: &str| match text(name).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("1" | "t" | "true") => Ok(Some(true)),
            Some("0" | "f" | "false") => Ok(Some(false)),
            Some(other) => Err(Error::Settings(format!("{name} is {other:?}, and must be true or false"))),
        };

        let mut address = text("CONSUL_HTTP_ADDR").unwrap_or_else(|| "127.0.0.1:8500".to_owned());
        if switch("CONSUL_HTTP_SSL")? == Some(true) {
            // As with the `consul` command, the switch wins over a written `http://`.
            let bare = address.strip_prefix("http://").unwrap_or(&address);
            if !bare.contains("://") {
                address = format!("https://{bare}");
            }
        }
        let token_in_file = file("CONSUL_HTTP_TOKEN_FILE")?.filter(|token| !token.is_empty());
        let ca_pem = match file("CONSUL_CACERT")? {
            Some(pem) => Some(pem),
            None => text("CONSUL_CAPATH").map(|folder| read_authorities(Path::new(&folder))).transpose()?,
        };
        Ok(Self {
            address,
            token: token_in_file.or_else(|| text("CONSUL_HTTP_TOKEN")).map(SecretString::from),
            datacenter: None,
            namespace: text("CONSUL_NAMESPACE"),
            partition: text("CONSUL_PARTITION"),
            ca_pem,
            client_cert_pem: file("CONSUL_CLIENT_CERT")?,
            client_key_pem: file("CONSUL_CLIENT_KEY")?.map(SecretString::from),
            tls_server_name: text("CONSUL_TLS_SERVER_NAME"),
            tls_verify: switch("CONSUL_HTTP_SSL_VERIFY")?.unwrap_or(true),
        })
    }

    /// For another service whose agent is reached as Consul's is: what `/v1/…` is appended to, a client, and the
    /// headers of each request.
    pub fn transport(&self, token_header: &'static str) -> Result<(String, reqwest::Client, HeaderMap), Error> {
        let endpoint = self.endpoint()?;
        let client = self.http_client(&endpoint)?;
        let headers = self.headers(&endpoint, token_header)?;
        Ok((endpoint.base, client, headers))
    }

    pub(super) fn endpoint(&self) -> Result<Endpoint, Error> {
        let address = self.address.trim();
        if let Some(path) = address.strip_prefix("unix://").filter(|path| !path.is_empty()) {
            let base = "http://consul".to_owned();
            return Ok(Endpoint { base, agent: address.to_owned(), socket: Some(path.into()), renamed: None });
        }
        if address.contains(['@', '?', '#']) {
            // It is not repeated, since those parts may hold a password or a token.
            return Err(Error::Settings("the address may not have a user, a query or a fragment".to_owned()));
        }
        let spelled = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let mut url =
            Url::parse(&spelled).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::Settings(format!("the address {address:?} is not host:port, http://, https:// or unix://"))
            })?;

        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let agent = format!(
            "{}:{}{}",
            if host == "localhost" { "127.0.0.1" } else { &host },
            url.port_or_known_default().unwrap_or_default(),
            url.path().trim_end_matches('/')
        );
        let mut renamed = None;
        let server_name = self.tls_server_name.as_deref().filter(|name| !name.is_empty() && *name != host);
        if url.scheme() == "https"
            && let Some(name) = server_name
        {
            renamed = Some((host, url.authority().to_owned()));
            if url.set_host(Some(name)).is_err() || url.domain().is_none() {
                return Err(Error::Settings(format!("the TLS server name {name:?} is not a DNS name")));
            }
        }
        Ok(Endpoint { base: url.as_str().trim_end_matches('/').to_owned(), agent, socket: None, renamed })
    }

    pub(super) fn headers(&self, endpoint: &Endpoint, token_header: &'static str) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        if let Some(token) = self.token.as_ref().map(|token| token.expose_secret().trim()).filter(|t| !t.is_empty()) {
            let mut value = HeaderValue::from_str(token)
                .map_err(|_| Error::Settings("the token has a character that no HTTP header can carry".to_owned()))?;
            value.set_sensitive(true);
            headers.insert(token_header, value);
        }
        if let Some((_, authority)) = &endpoint.renamed {
            headers.extend(HeaderValue::from_str(authority).ok().map(|value| (HOST, value)));
        }
        Ok(headers)
    }

    /// Clusters of one agent can share an HTTP client if this is the same for them.
    pub(super) fn hash_of_tls(&self, endpoint: &Endpoint) -> blake3::Hash {
        let key = self.client_key_pem.as_ref().map(ExposeSecret::expose_secret);
        let is_tls = endpoint.base.starts_with("https:");
        let all = (is_tls, &endpoint.renamed, &self.ca_pem, &self.client_cert_pem, key, self.tls_verify);
        blake3::hash(format!("{all:?}").as_bytes())
    }

    pub(super) fn http_client(&self, endpoint: &Endpoint) -> Result<reqwest::Client, Error> {
        // A proxy would be handed the token, and an agent is on the local network.
        let mut builder = outbound::builder()
            .no_proxy()
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(5))
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(MOST_IDLE);
        if let Some((host, _)) = &endpoint.renamed {
            builder = builder.dns_resolver(FixedHost(host.clone()));
        }
        if let Some(socket) = &endpoint.socket {
            builder = builder.unix_socket(socket.clone());
        }
        // Plain HTTP has no use for the system's authorities, which are slow to load and may be missing.
        builder =
            if endpoint.base.starts_with("https:") { self.with_tls(builder)? } else { builder.tls_certs_only([]) };
        builder
            .build()
            .map_err(|error| Error::Settings(format!("the TLS material was refused: {}", outbound::root_cause(&error))))
    }

    fn with_tls(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, Error> {
        let problem = |text: &str| Error::Settings(text.to_owned());
        if let Some(pem) = &self.ca_pem {
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(authorities.ok_or_else(|| problem("the CA holds no PEM certificate"))?);
        }
        match (&self.client_cert_pem, &self.client_key_pem) {
            (None, None) => {}
            (Some(certificate), Some(key)) => {
                let identity = Identity::from_pem(format!("{certificate}\n{}\n", key.expose_secret()).as_bytes())
                    .map_err(|_| problem("the client's certificate and key must be PEM, and the key unencrypted"))?;
                builder = builder.identity(identity);
            }
            _ => return Err(problem("a client certificate and its key must be given together")),
        }
        Ok(builder.tls_danger_accept_invalid_certs(!self.tls_verify))
    }
}

impl Resolve for FixedHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move {
            let addresses: Addrs = Box::new(tokio::net::lookup_host((host, 0)).await?);
            Ok(addresses)
        })
    }
}

fn read_file(variable: &str, path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(variable, path, &error))?;
    let not_text = || unreadable(variable, path, &std::io::Error::other("it is not UTF-8 text"));
    Ok(crate::model::decode_text(&bytes).ok_or_else(not_text)?.trim().to_owned())
}

fn read_authorities(folder: &Path) -> Result<String, Error> {
    let entries = std::fs::read_dir(folder).map_err(|error| unreadable("CONSUL_CAPATH", folder, &error))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    Ok(files.map(|path| read_file("CONSUL_CAPATH", &path)).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

fn unreadable(variable: &str, path: &Path, error: &std::io::Error) -> Error {
    Error::Settings(format!("{variable} names {}, which cannot be read: {error}", path.display()))
}
