//! `kvplan backup`, `kvplan after-restore` and `kvplan rotate-key`.

use super::Serve;
use super::storage::{Storage, create_secret, non_empty, read_key};
use crate::features::operations::restores;
use crate::store::{self, EncryptionKey, Location};
use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use std::fs;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan backup /backups/kvplan-$(date +%F).db")]
pub struct Backup {
    /// The file to write. It must not exist
    destination: PathBuf,
    #[command(flatten)]
    storage: Storage,
}

#[derive(clap::Args)]
#[command(
    after_help = "A server notices by itself a copy that `kvplan backup` or pg_dump has made. This is for any other, such as a disk's snapshot. It takes the settings of `kvplan serve`.\n\nExample:\n  kvplan after-restore && kvplan serve"
)]
pub struct AfterRestore {
    #[command(flatten)]
    server: Serve,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kvplan rotate-key\n  KVPLAN_ENCRYPTION_KEY=$OLD KVPLAN_NEW_ENCRYPTION_KEY=$NEW kvplan rotate-key"
)]
pub struct RotateKey {
    /// 32 bytes in base64 [default: generated, if the old key is the one in the data directory]
    #[arg(long, env = "KVPLAN_NEW_ENCRYPTION_KEY", hide_env_values = true, value_name = "KEY")]
    new_encryption_key: Option<String>,
    #[command(flatten)]
    storage: Storage,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        store::backup(&self.storage.location()?, &self.destination).await?;
        println!(
            "Wrote {}. It opens only with the encryption key, so keep a copy of that too, apart from it.",
            self.destination.display()
        );
        Ok(())
    }
}

impl AfterRestore {
    pub async fn run(self) -> Result<()> {
        if let Location::Sqlite(path) = self.server.storage.location()? {
            ensure!(path.exists(), "there is no database at {}; put the backup there first", path.display());
        }
        let (app, store) = self.server.open_idle().await?;
        let count = restores::lock_after_restore(&app).await?;
        store.close().await;
        ensure!(count > 0, "the database has no workspace; is it the one that was restored?");
        println!(
            "Locked every workspace, {count} in all, and ended their plans. Start the server, then check and unlock each."
        );
        Ok(())
    }
}

impl RotateKey {
    pub async fn run(self) -> Result<()> {
        let storage = &self.storage;
        let location = storage.location()?;
        let old = storage.key()?;
        let given = non_empty(&self.new_encryption_key).map(str::parse::<EncryptionKey>).transpose();
        let given = given.map_err(|rule| anyhow!("KVPLAN_NEW_ENCRYPTION_KEY is not valid: {rule}"))?;
        ensure!(given.as_ref() != Some(&old), "the new key is the same as the old one");

        if storage.given_key().is_some() {
            let Some(new) = given else {
                bail!("set KVPLAN_NEW_ENCRYPTION_KEY to the new key; make one with `openssl rand -base64 32`");
            };
            let rows = store::rotate_key(&location, old, &new).await?;
            println!("Encrypted {rows} rows anew. Set KVPLAN_ENCRYPTION_KEY to the new key on every server.");
            return Ok(());
        }
        // Opening finishes a rotation that was cut off after its commit. Any next key that is still there was never used.
        storage.open(std::time::Duration::from_secs(60)).await?.close().await;
        let _ = fs::remove_file(storage.next_key_file());
        // Both keys are safe on disk before anything depends on it. Nothing else may have a copy of the old one.
        let retired =
            storage.key_file().with_extension(Timestamp::now().strftime("until-%Y%m%dT%H%M%S%.fZ").to_string());
        create_secret(&retired, &storage.key()?.to_base64())?;
        create_secret(&storage.next_key_file(), &given.unwrap_or_else(EncryptionKey::generate).to_base64())?;
        let rows = store::rotate_key(&location, storage.key()?, &read_key(&storage.next_key_file())?).await?;
        fs::rename(storage.next_key_file(), storage.key_file())?;
        println!(
            "Encrypted {rows} rows anew. The new key is in {}. Older backups need the old one, which is in {}.",
            storage.key_file().display(),
            retired.display()
        );
        Ok(())
    }
}
