//! What an operator does to the database from outside a server: backups and key rotation.

use std::path::Path;
use std::time::Duration;

use super::Pools;
use super::connect::create_private;
use super::peers::SERVERS_LOCK;
use super::sql::args;
use super::sql::sqlite::{connect, off_thread};
use super::tables::MARK_AS_BACKUP;
use super::{EncryptionKey, Error, Location, Result, Store, Tx};

/// Writes a consistent copy of a SQLite database, which a server may be using, to a new file. A server that is started
/// on the copy can tell that it was restored.
pub async fn backup(location: &Location, destination: &Path) -> Result<()> {
    let Location::Sqlite(source) = location else {
        return Err(Error::Refused("this command copies a SQLite database; back Postgres up with pg_dump".to_owned()));
    };
    source.metadata().map_err(Error::file(source))?;
    if destination.exists() {
        return Err(Error::Refused(format!(
            "{} exists already, and a backup overwrites nothing",
            destination.display()
        )));
    }
    // Under another name until it is whole, so that no half of a backup can pass for one.
    let partial = destination.with_added_extension(format!("partial-{}", std::process::id()));
    let file = create_private(&partial)?;
    let [source, copy, destination] = [source, &partial, destination].map(Path::to_owned);
    let copied = off_thread(move || {
        connect(&source)?.execute("VACUUM INTO ?1", [copy.to_string_lossy()])?;
        connect(&copy)?.execute_batch(MARK_AS_BACKUP)?;
        file.sync_all().and_then(|()| std::fs::rename(&copy, &destination)).map_err(Error::file(&destination))
    });
    copied.await.inspect_err(|_| drop(std::fs::remove_file(&partial)))
}

/// Encrypts everything anew, in one transaction, and returns the number of rows. No server may be running.
pub async fn rotate_key(location: &Location, old: EncryptionKey, new: &EncryptionKey) -> Result<usize> {
    if let Location::Sqlite(path) = location {
        path.metadata().map_err(Error::file(path))?;
    }
    let store = Store::open(location, old.clone(), Duration::from_secs(600)).await?;
    let mut tx = store.begin().await?;
    if tx.is_postgres() {
        let rows = tx.run("SELECT pg_try_advisory_xact_lock($1)", args![SERVERS_LOCK]).await?;
        if !rows.first().map_or(Ok(false), |row| row.get(0))? {
            return Err(Error::ServersRunning);
        }
    }
    let mut count = 0;
    for table in sealed_tables(&mut tx).await? {
        let select = format!("SELECT seq, record FROM {table} WHERE seq > $1 ORDER BY seq LIMIT 100");
        let update = format!("UPDATE {table} SET record = $2 WHERE seq = $1");
        let mut after = 0i64;
        loop {
            let rows = tx.run(&select, args![after]).await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                after = row.get(0)?;
                tx.run(&update, args![after, new.seal(&old.open(row.get(1)?)?)]).await?;
                count += 1;
            }
        }
    }
    tx.commit().await?;
    // Free pages still hold what the old key opens. The rotation has happened whether or not this works.
    if let Pools::Sqlite(database) = &store.0.pools
        && let Err(error) = database.clone().vacuum().await
    {
        tracing::warn!(%error, "could not rewrite the database file after the rotation");
    }
    store.close().await;
    Ok(count)
}

/// Every table with a `record` column, which is sealed.
async fn sealed_tables(tx: &mut Tx) -> Result<Vec<String>> {
    let sql = if tx.is_postgres() {
        // Other programs may keep tables in the same schema, and a table of theirs has no such pair of columns.
        "SELECT CAST(table_name AS TEXT) FROM information_schema.columns
         WHERE table_schema = current_schema() AND (column_name, data_type) IN (('seq', 'bigint'), ('record', 'bytea'))
         GROUP BY table_name HAVING COUNT(*) = 2"
    } else {
        "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.name = 'record'"
    };
    tx.run(sql, args![]).await?.iter().map(|row| row.get(0)).collect()
}
