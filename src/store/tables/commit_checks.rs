//! What the forge is told of each repository's recent commits.

use std::collections::HashSet;

use serde::Deserialize;

use crate::domain::commit_checks::Check;
use crate::store::sql::{Row, args};
use crate::store::{Db, Result, Tx};

/// More than polling finds open pull requests, so that one is not forgotten and found again at once.
const MOST_COMMITS: usize = 500;
/// In the column `pull_request`, for the head of a branch.
const NO_PULL_REQUEST: u64 = 0;

/// Format 2 kept all of a repository's checks in one record, oldest first.
#[derive(Deserialize)]
struct ChecksOfFormat2 {
    repository: String,
    commits: Vec<Check>,
}

impl Db {
    pub async fn check(&mut self, repository: &str, commit: &str, pull_request: Option<u64>) -> Result<Option<Check>> {
        let sql = "SELECT record FROM commit_checks WHERE repository = $1 AND pull_request = $2 AND commit_id = $3";
        self.record(sql, args![repository, pull_request.unwrap_or(NO_PULL_REQUEST), commit]).await
    }

    /// The pull request, the commit and the base branch of each check that is complete.
    pub async fn checks_complete(&mut self, repository: &str) -> Result<HashSet<(u64, String, String)>> {
        let sql = "SELECT pull_request, commit_id, branch FROM commit_checks WHERE repository = $1 AND is_complete = 1";
        let head = |row: &Row| Ok((row.get::<i64>(0)? as u64, row.get(1)?, row.get(2)?));
        self.run(sql, args![repository]).await?.iter().map(head).collect()
    }

    /// Whether the newest commit of a pull request is still being compared with the workspaces.
    pub async fn check_is_under_way(&mut self, repository: &str, pull_request: u64) -> Result<bool> {
        let sql = "SELECT 1 - is_complete FROM commit_checks WHERE repository = $1 AND pull_request = $2
                   ORDER BY seq DESC LIMIT 1";
        Ok(self.count(sql, args![repository, pull_request]).await? > 0)
    }

    pub async fn checks_need_upgrade(&mut self) -> Result<bool> {
        Ok(self.count("SELECT COUNT(*) FROM checks", args![]).await? > 0)
    }
}

impl Tx {
    /// Keeps a repository's checks as they are until this transaction ends.
    pub async fn checks_lock(&mut self, repository: &str) -> Result<()> {
        self.lock_name(&format!("checks:{repository}")).await
    }

    /// Makes it the repository's newest, and forgets the oldest.
    pub async fn check_insert(&mut self, repository: &str, check: &Check) -> Result<()> {
        let pull_request = check.pull_request.unwrap_or(NO_PULL_REQUEST);
        let sql =
            "DELETE FROM commit_checks WHERE repository = $1 AND ((pull_request, commit_id) = ($2, $3) OR seq <= (
                       SELECT seq FROM commit_checks WHERE repository = $1 ORDER BY seq DESC LIMIT 1 OFFSET $4))";
        self.run(sql, args![repository, pull_request, &check.commit, MOST_COMMITS - 1]).await?;
        let sql = "INSERT INTO commit_checks (repository, pull_request, commit_id, branch, is_complete, record)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let sealed = self.seal(check);
        let row = args![repository, pull_request, &check.commit, &check.branch, check.is_complete(), sealed];
        self.run(sql, row).await.map(drop)
    }

    /// For a change of its findings.
    pub async fn check_update(&mut self, repository: &str, check: &Check) -> Result<()> {
        let sql = "UPDATE commit_checks SET record = $4 WHERE repository = $1 AND pull_request = $2 AND commit_id = $3";
        let pull_request = check.pull_request.unwrap_or(NO_PULL_REQUEST);
        let sealed = self.seal(check);
        self.run(sql, args![repository, pull_request, &check.commit, sealed]).await.map(drop)
    }

    pub async fn checks_delete(&mut self, repository: &str) -> Result<()> {
        self.run("DELETE FROM commit_checks WHERE repository = $1", args![repository]).await.map(drop)
    }

    /// Gives each check of format 2 a row of its own. The records are encrypted, so no migration can.
    pub async fn checks_upgrade(&mut self) -> Result<()> {
        for old in self.records::<ChecksOfFormat2>("DELETE FROM checks RETURNING record", args![]).await? {
            for check in &old.commits {
                self.check_insert(&old.repository, check).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::domain::commit_checks::CheckState;
    use crate::store::{EncryptionKey, Location, Store};
    use crate::test_servers::Postgres;

    /// A transaction on each kind of database, and what must outlive them.
    async fn transactions() -> ([Tx; 2], impl Sized) {
        let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start().await);
        let begin = async |location: Location| {
            let store = Store::open(&location, EncryptionKey::generate(), Duration::from_secs(600)).await.unwrap();
            store.begin().await.unwrap()
        };
        let on_sqlite = begin(Location::Sqlite(folder.path().join("kvplan.db"))).await;
        let on_postgres = begin(postgres.create_database().await.parse().unwrap()).await;
        ([on_sqlite, on_postgres], (folder, postgres))
    }

    #[tokio::test]
    async fn the_checks_of_format_2_keep_their_findings_and_their_order() {
        let (transactions, _databases) = transactions().await;
        for mut tx in transactions {
            let failed = json!({"web": {"verdict": "failure", "url": "https://kvplan.example/plans/1"}});
            let old = tx.seal(&json!({"repository": "infra", "commits": [
                {"commit": "a", "branch": "main", "pull_request": null, "workspaces": {}},
                {"commit": "c", "branch": "main", "pull_request": 7, "workspaces": failed},
                {"commit": "b", "branch": "main", "pull_request": 7, "workspaces": null},
            ]}));
            tx.run("INSERT INTO checks (name, record) VALUES ('infra', $1)", args![old]).await.unwrap();
            assert!(tx.checks_need_upgrade().await.unwrap());

            tx.checks_upgrade().await.unwrap();

            assert!(!tx.checks_need_upgrade().await.unwrap());
            assert!(tx.check("infra", "a", None).await.unwrap().unwrap().is_complete());
            let overall = tx.check("infra", "c", Some(7)).await.unwrap().unwrap().overall().unwrap();
            assert_eq!(overall.verdict, CheckState::Failure);
            assert!(
                tx.check_is_under_way("infra", 7).await.unwrap() && !tx.check_is_under_way("infra", 8).await.unwrap()
            );
        }
    }

    #[tokio::test]
    async fn each_repository_forgets_only_its_own_oldest_commits() {
        let check = |number: usize| {
            let workspaces = Some(Default::default());
            Check { commit: number.to_string(), branch: "main".into(), pull_request: None, workspaces }
        };
        let (transactions, _databases) = transactions().await;
        for mut tx in transactions {
            tx.check_insert("other", &check(0)).await.unwrap();
            for number in [0, 1, 0].into_iter().chain(2..=MOST_COMMITS) {
                tx.check_insert("infra", &check(number)).await.unwrap();
            }
            assert_eq!(tx.checks_complete("infra").await.unwrap().len(), MOST_COMMITS);
            assert!(tx.check("infra", "1", None).await.unwrap().is_none());
            assert!(tx.check("infra", "0", None).await.unwrap().is_some());
            assert!(tx.check("other", "0", None).await.unwrap().is_some());
        }
    }
}
