//! The ways in which the store fails, and which of them pass.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The same call may work in a moment.
    #[error("the database does not answer: {0}")]
    Outage(String),
    /// It answers, but its disk is full or broken. The cause holds no stored data, so anyone may be shown it.
    #[error("the database cannot be written: {0}")]
    Unwritable(String),
    /// The same call would fail again.
    #[error("the database failed: {0}")]
    Database(String),
    #[error("the database could not be migrated: {0}")]
    Migration(sqlx::migrate::MigrateError),
    #[error(
        "the database was written by a newer version of kvplan (its schema is at version {0}); run that version, or \
         restore a backup from before the upgrade"
    )]
    Newer(i64),
    #[error("the database URL must start with sqlite: or postgres://")]
    UnknownScheme,
    #[error("another kvplan server is using {0}; SQLite serves one server, so stop that one, or move to Postgres")]
    InUse(String),
    #[error("a kvplan server is still connected to the database; stop all of them first")]
    ServersRunning,
    #[error(
        "the encryption key is not the one that this database was written with; set KVPLAN_ENCRYPTION_KEY to the \
         right key"
    )]
    WrongKey,
    #[error("{0}")]
    Refused(String),
    #[error("{path}: {source}")]
    File { path: String, source: std::io::Error },
    #[error("stored data cannot be read: {0}")]
    Corrupt(String),
    #[error("the job's lease has passed to another holder")]
    LeaseLost,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(super) fn corrupt(cause: impl std::fmt::Display) -> Self {
        Self::Corrupt(cause.to_string())
    }

    pub(super) fn file(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        let path = path.display().to_string();
        |source| Self::File { path, source }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::*;
        const DISK_FULL: &str = "53100";
        const IO_ERROR: &str = "58030";
        /// A connection, a transaction's state, a deadlock, resources, a lock's time-out, and a shutdown.
        const PASSING: [&str; 6] = ["08", "25", "40", "53", "55", "57"];

        let answer = match &error {
            Database(answer) => answer,
            ColumnDecode { .. } | Decode(_) | Encode(_) | ColumnIndexOutOfBounds { .. } | Configuration(_) => {
                return Self::Database(error.to_string());
            }
            _ => return Self::Outage(error.to_string()),
        };
        match &*answer.code().unwrap_or_default() {
            DISK_FULL | IO_ERROR => Self::Unwritable(answer.message().to_owned()),
            code if PASSING.iter().any(|class| code.starts_with(class)) => Self::Outage(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::*;
        match error.sqlite_error_code() {
            Some(ReadOnly | SystemIoFailure | DiskFull) => Self::Unwritable(error.to_string()),
            Some(DatabaseBusy | DatabaseLocked | CannotOpen) => Self::Outage(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}
