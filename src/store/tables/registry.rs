//! What admins define by name, such as clusters, teams and policies.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::domain::access::team::Team;
use crate::domain::policy::SavedPolicy;
use crate::domain::sets::VariableSet;
use crate::store::records::{Cluster, Group, Issuer, Probe, ReaderSource, Repository};
use crate::store::sql::{Row, args};
use crate::store::{Db, Error, Result, Tx};

pub trait Registered: Serialize + DeserializeOwned {
    const TABLE: &str;

    fn name(&self) -> &str;
}

impl Registered for Cluster {
    const TABLE: &str = "clusters";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for Repository {
    const TABLE: &str = "repositories";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for Group {
    const TABLE: &str = "user_groups";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for Issuer {
    const TABLE: &str = "issuers";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for Team {
    const TABLE: &str = "teams";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for SavedPolicy {
    const TABLE: &str = "policies";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for VariableSet {
    const TABLE: &str = "variable_sets";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Registered for ReaderSource {
    const TABLE: &str = "reader_sources";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Db {
    pub async fn registry_get<T: Registered>(&mut self, name: &str) -> Result<Option<T>> {
        self.record(&format!("SELECT record FROM {} WHERE name = $1", T::TABLE), args![name]).await
    }

    /// In order of name.
    pub async fn registry_all<T: Registered>(&mut self) -> Result<Vec<T>> {
        self.records(&format!("SELECT record FROM {} ORDER BY name", T::TABLE), args![]).await
    }

    pub async fn probes<T: Registered>(&mut self) -> Result<Vec<Probe>> {
        let check = |row: &Row| {
            let time = Timestamp::from_millisecond(row.get(1)?).map_err(Error::corrupt)?;
            Ok(Probe { name: row.get(0)?, time, problem: row.get(2)? })
        };
        self.run("SELECT name, time, problem FROM probes WHERE kind = $1", args![T::TABLE])
            .await?
            .iter()
            .map(check)
            .collect()
    }
}

impl Tx {
    pub async fn registry_put<T: Registered>(&mut self, entry: &T) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (name, record) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2",
            T::TABLE
        );
        let sealed = self.seal(entry);
        self.probe_delete::<T>(entry.name()).await?;
        self.run(&sql, args![entry.name(), sealed]).await.map(drop)
    }

    pub async fn registry_delete<T: Registered>(&mut self, name: &str) -> Result<Option<T>> {
        self.probe_delete::<T>(name).await?;
        self.record(&format!("DELETE FROM {} WHERE name = $1 RETURNING record", T::TABLE), args![name]).await
    }

    pub async fn probe_put<T: Registered>(&mut self, Probe { name, time, problem }: &Probe) -> Result<()> {
        let sql = "INSERT INTO probes (kind, name, time, problem) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (kind, name) DO UPDATE SET time = $3, problem = $4";
        self.run(sql, args![T::TABLE, name, *time, problem.as_deref()]).await.map(drop)
    }

    pub async fn probe_delete<T: Registered>(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM probes WHERE kind = $1 AND name = $2", args![T::TABLE, name]).await.map(drop)
    }
}
