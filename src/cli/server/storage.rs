//! Where the server keeps things: the data directory, the database, and the two secrets that go with them.

use crate::store::{self, EncryptionKey, Location, Store};
use anyhow::{Result, anyhow, bail};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Storage {
    /// Holds the SQLite database, the generated secrets and a cache of git repositories
    #[arg(long, env = "KVPLAN_DATA_DIR", default_value = "./kvplan-data", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// postgres://… or sqlite:PATH [default: SQLite in the data directory]
    #[arg(long, env = "KVPLAN_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// 32 bytes in base64. Required with Postgres [default: generated into the data directory]
    #[arg(long, env = "KVPLAN_ENCRYPTION_KEY", hide_env_values = true, value_name = "KEY")]
    encryption_key: Option<String>,
}

impl Storage {
    pub fn location(&self) -> Result<Location> {
        match non_empty(&self.database_url) {
            Some(url) => url.parse().map_err(|error| anyhow!("KVPLAN_DATABASE_URL: {error}")),
            None => Ok(Location::Sqlite(self.data_dir.join("kvplan.db"))),
        }
    }

    pub async fn open(&self, lease: Duration) -> Result<Store> {
        let location = self.location()?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.data_dir);
        created.map_err(|error| anyhow!("cannot create the data directory {}: {error}", self.data_dir.display()))?;
        let is_new = matches!(&location, Location::Sqlite(path) if !path.exists());
        if is_new && self.given_key().is_none() {
            create_secret(&self.key_file(), &EncryptionKey::generate().to_base64())?;
        }
        match Store::open(&location, self.key()?, lease).await {
            // A rotation was cut off after its commit, and before its new key took the old one's place.
            Err(store::Error::WrongKey) if self.given_key().is_none() && self.next_key_file().exists() => {
                let store = Store::open(&location, read_key(&self.next_key_file())?, lease).await?;
                fs::rename(self.next_key_file(), self.key_file())?;
                Ok(store)
            }
            opened => Ok(opened?),
        }
    }

    pub fn key(&self) -> Result<EncryptionKey> {
        match self.given_key() {
            Some(text) => text.parse().map_err(|rule| anyhow!("KVPLAN_ENCRYPTION_KEY is not valid: {rule}")),
            None if self.is_shared()? => {
                bail!("KVPLAN_ENCRYPTION_KEY is required with Postgres; make one with `openssl rand -base64 32`")
            }
            None if self.key_file().exists() => read_key(&self.key_file()),
            None => bail!(
                "the database's encryption key is missing: set KVPLAN_ENCRYPTION_KEY, or put {} back",
                self.key_file().display()
            ),
        }
    }

    pub fn given_key(&self) -> Option<&str> {
        non_empty(&self.encryption_key)
    }

    pub fn key_file(&self) -> PathBuf {
        self.data_dir.join("encryption-key")
    }

    pub fn next_key_file(&self) -> PathBuf {
        self.data_dir.join("encryption-key.next")
    }

    /// Several servers may use the database, so none of them can make up a secret for all.
    pub fn is_shared(&self) -> Result<bool> {
        Ok(matches!(self.location()?, Location::Postgres(_)))
    }
}

/// Compose files and CI pass a variable that is unset as an empty one.
pub fn non_empty(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Writes a file for its owner only, whole or not at all. One that exists stays as it is.
pub fn create_secret(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{text}")?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(folder)?.sync_all()
    };
    match write() {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            bail!("cannot write {}: {error}", path.display())
        }
        _ => Ok(()),
    }
}

pub fn read_secret(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    let text = crate::model::decode_text(&bytes).ok_or_else(|| anyhow!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim().to_owned())
}

pub fn read_key(path: &Path) -> Result<EncryptionKey> {
    read_secret(path)?.parse().map_err(|rule| anyhow!("{} is not valid: {rule}", path.display()))
}
