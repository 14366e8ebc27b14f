//! Where a command's token comes from: `KVPLAN_TOKEN`, a CI job's identity, or the file that `kvplan login` wrote.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::features::tokens::json::ShortLivedToken;

pub enum Credential {
    Given(String),
    Login(String),
    Job(JobIdentity),
}

pub enum JobIdentity {
    Jwt(String),
    GithubActions { url: String, bearer: String },
}

/// What `kvplan login` keeps for one server, so that a token never goes to another.
pub struct LoginFile(PathBuf);

impl Credential {
    pub fn find(given: Option<&str>, server: &str) -> Result<Self> {
        if let Some(token) = given.map(str::trim).filter(|token| !token.is_empty()) {
            ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "KVPLAN_TOKEN has characters that no token has");
            return Ok(Self::Given(token.to_owned()));
        }
        if let Some(jwt) = variable("KVPLAN_JWT") {
            return Ok(Self::Job(JobIdentity::Jwt(jwt)));
        }
        if let Some((url, bearer)) =
            variable("ACTIONS_ID_TOKEN_REQUEST_URL").zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
        {
            return Ok(Self::Job(JobIdentity::GithubActions { url, bearer }));
        }
        match LoginFile::of(server).ok().and_then(|file| file.read()) {
            Some(login) => Ok(Self::Login(login.token)),
            None if variable("GITHUB_ACTIONS").is_some() => {
                bail!("there is no token; give the job the permission `id-token: write`, or set KVPLAN_TOKEN")
            }
            None => bail!("there is no token; set KVPLAN_TOKEN, or run `kvplan login`"),
        }
    }

    /// For when the server does not accept it.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::Given(_) => "it is wrong, expired or revoked; check KVPLAN_TOKEN",
            Self::Login(_) => "your session has ended; run `kvplan login`",
            Self::Job(_) => "it has expired, or its issuer was changed; run the command again",
        }
    }
}

impl JobIdentity {
    pub async fn jwt(&self, server: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Issued {
            value: String,
        }
        let (url, bearer) = match self {
            Self::Jwt(jwt) => return Ok(jwt.clone()),
            Self::GithubActions { url, bearer } => (url, bearer),
        };
        let audience = variable("KVPLAN_AUDIENCE").unwrap_or_else(|| server.to_owned());
        let request =
            crate::clients::outbound::builder().timeout(Duration::from_secs(30)).build()?.get(url).bearer_auth(bearer);
        let issued = async { request.query(&[("audience", audience)]).send().await?.error_for_status()?.json().await };
        let issued: Issued = issued.await.map_err(|error| anyhow!("GitHub Actions gave no identity token: {error}"))?;
        Ok(issued.value)
    }
}

impl LoginFile {
    pub fn of(server: &str) -> Result<Self> {
        let folder =
            variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".config")));
        let folder = folder.context("there is no folder to keep a token in; set HOME")?;
        Ok(Self(folder.join("kvplan").join(format!("{}.json", utf8_percent_encode(server, NON_ALPHANUMERIC)))))
    }

    pub fn read(&self) -> Option<ShortLivedToken> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, token: &ShortLivedToken) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let folder = self.0.parent().unwrap_or(&self.0);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            // Only its owner can read a temporary file, from its first byte on.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(token)?)?;
            file.persist(&self.0)?;
            Ok(())
        };
        write().map_err(|error| anyhow!("cannot write {}: {error}", self.0.display()))
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.0).map_err(|error| anyhow!("cannot remove {}: {error}", self.0.display()))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
