//! What has happened to a workspace's keys: the applies, and the drift that the watcher saw between them.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::domain::{Plan, PlanId, Workspace, WorkspaceId};
use crate::model::{Change, Script, Status};
use crate::store::formats::Stored;
use crate::store::sql::{Arg, Row, RowWrite, args};
use crate::store::{Db, Error, Result, Tx};

/// For each workspace. Another writer that keeps changing a key must not fill the disk.
const MOST_SIGHTINGS: usize = 1000;
/// Of one apply's hashes. A row for each of more would slow a large apply down. The index `history_of_many_paths` has
/// this number too.
const MOST_BYTES_INDEXED: usize = 256;

/// An apply or a sighting.
pub struct Moment {
    /// The state's serial, and then 0 for the apply that made it, or the number of a sighting.
    pub place: (i64, i64),
    pub time: Timestamp,
    pub plan: Option<PlanId>,
    pub may_have_touched: bool,
}

/// An apply that changed a state.
pub struct AppliedAt {
    pub time: Timestamp,
    pub workspace: WorkspaceId,
    pub plan: PlanId,
}

/// Stands for a path in the history index. A collision costs only a look at one more plan.
pub fn path_hash(path: &str) -> [u8; 4] {
    let hash = blake3::hash(path.as_bytes());
    std::array::from_fn(|index| hash.as_bytes()[index])
}

impl Db {
    /// The plans that have changed the workspace's state.
    pub async fn history_plans(&mut self, workspace: WorkspaceId) -> Result<HashSet<PlanId>> {
        let rows = self.run("SELECT plan_id FROM history WHERE workspace_id = $1", args![workspace]).await?;
        rows.iter().map(|row| row.id(0)).collect()
    }

    /// The plan that changed the state next after this one did.
    pub async fn history_next(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let sql = "SELECT record FROM history JOIN plans ON plans.id = history.plan_id
                   WHERE history.workspace_id = $1
                     AND serial > (SELECT MAX(serial) FROM history WHERE workspace_id = $1 AND plan_id = $2)
                   ORDER BY serial LIMIT 1";
        self.record(sql, args![plan.workspace_id, plan.id]).await
    }

    /// Whether a revert has taken back what the plan wrote.
    pub async fn is_undone(&mut self, plan: &Plan) -> Result<bool> {
        let undoes_it = |next: Plan| next.kind.reverts() == Some(plan.id) && next.status == Status::Applied;
        let was_reverted_by_itself = plan.verification.as_ref().is_some_and(|verification| verification.is_reverted);
        Ok(was_reverted_by_itself || self.history_next(plan).await?.is_some_and(undoes_it))
    }

    /// The first plan that changed the state after `time`.
    pub async fn history_after(&mut self, workspace: WorkspaceId, time: Timestamp) -> Result<Option<Plan>> {
        let sql = "SELECT record FROM history JOIN plans ON plans.id = history.plan_id
                   WHERE history.workspace_id = $1 AND time > $2 ORDER BY serial LIMIT 1";
        self.record(sql, args![workspace, time]).await
    }

    /// The hundred moments before `place` that could concern the path, newest first.
    pub async fn history_before(
        &mut self,
        workspace: WorkspaceId,
        path: &str,
        with_sightings: bool,
        (serial, number): (i64, i64),
    ) -> Result<Vec<Moment>> {
        let applies =
            "SELECT serial, CAST(0 AS BIGINT) AS number, time, plan_id, touched FROM history WHERE workspace_id = $1";
        let sql = format!(
            "SELECT serial, number, time, plan_id, touched FROM (
                 {applies} AND serial IN (SELECT serial FROM touches WHERE workspace_id = $1 AND path_hash = $5)
                 UNION ALL
                 {applies} AND length(touched) > {MOST_BYTES_INDEXED}
                 UNION ALL
                 SELECT serial, seq, time, '', touched FROM sightings WHERE workspace_id = $1 AND $2 = 1
             ) AS moments WHERE (serial, number) < ($3, $4) ORDER BY serial DESC, number DESC LIMIT 100"
        );
        let hash = path_hash(path);
        let rows = self.run(&sql, args![workspace, with_sightings, serial, number, &hash[..]]).await?;
        rows.iter()
            .map(|row| {
                Ok(Moment {
                    place: (row.get(0)?, row.get(1)?),
                    time: Timestamp::from_millisecond(row.get(2)?).map_err(Error::corrupt)?,
                    plan: row.get::<&str>(3)?.parse().ok(),
                    may_have_touched: row.get::<&[u8]>(4)?.as_chunks().0.contains(&hash),
                })
            })
            .collect()
    }

    /// The applies that may have changed any of `paths`, newest first, each with those paths.
    pub async fn history_touching<'a>(
        &mut self,
        workspace: WorkspaceId,
        paths: &HashSet<&'a str>,
    ) -> Result<Vec<(PlanId, Vec<&'a str>)>> {
        let mut by_hash: HashMap<[u8; 4], Vec<&str>> = HashMap::new();
        for path in paths {
            by_hash.entry(path_hash(path)).or_default().push(path);
        }
        let sql = "SELECT plan_id, touched FROM history WHERE workspace_id = $1 ORDER BY serial DESC";
        let mut applies = Vec::new();
        for row in self.run(sql, args![workspace]).await? {
            let hashes = row.get::<&[u8]>(1)?.as_chunks().0;
            let touched = Vec::from_iter(hashes.iter().filter_map(|hash| by_hash.get(hash)).flatten().copied());
            if !touched.is_empty() {
                applies.push((row.id(0)?, touched));
            }
        }
        Ok(applies)
    }

    /// The next applies in any workspace, newest first: those since `since` that sort before `time` and `plan`.
    pub async fn history_anywhere_before(
        &mut self,
        since: Timestamp,
        time: Timestamp,
        plan: PlanId,
    ) -> Result<Vec<AppliedAt>> {
        let condition = "time >= $1 AND (time, plan_id) < ($2, $3) ORDER BY time DESC, plan_id DESC LIMIT 500";
        self.applies(condition, args![since, time, plan]).await
    }

    pub async fn history_entry(&mut self, time: Timestamp, plan: PlanId) -> Result<Option<AppliedAt>> {
        Ok(self.applies("time = $1 AND plan_id = $2", args![time, plan]).await?.pop())
    }

    async fn applies(&mut self, condition: &str, args: &[Arg<'_>]) -> Result<Vec<AppliedAt>> {
        let applied = |row: &Row| {
            Ok(AppliedAt {
                time: Timestamp::from_millisecond(row.get(0)?).map_err(Error::corrupt)?,
                workspace: row.id(1)?,
                plan: row.id(2)?,
            })
        };
        let sql = format!("SELECT time, workspace_id, plan_id FROM history WHERE {condition}");
        self.run(&sql, args).await?.iter().map(applied).collect()
    }

    /// Their numbers.
    pub async fn sightings_of(&mut self, workspace: WorkspaceId) -> Result<Vec<i64>> {
        let rows = self.run("SELECT seq FROM sightings WHERE workspace_id = $1", args![workspace]).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn sighting(&mut self, number: i64) -> Result<Script> {
        let rows = self.run("SELECT record FROM sightings WHERE seq = $1", args![number]).await?;
        rows.first().map_or(Ok(Script::default()), |row| Script::decode(&self.store.0.keyring.key.open(row.get(0)?)?))
    }
}

impl Tx {
    /// `touched` is the [`path_hash`] of each path, end to end.
    pub async fn history_insert(&mut self, plan: &Plan, serial: u64, time: Timestamp, touched: &[u8]) -> Result<()> {
        const INSERT: RowWrite = RowWrite {
            table: "history",
            sql: "INSERT INTO history (workspace_id, serial, plan_id, time, touched)
                  SELECT $1, $2, $3, $4, $5 {for each row}",
            is_keyed: false,
        };
        const INDEX: RowWrite = RowWrite {
            table: "touches",
            sql: "INSERT INTO touches (workspace_id, path_hash, serial) SELECT $1, $2, $3 {for each row}",
            is_keyed: false,
        };
        self.write_row(&INSERT, args![plan.workspace_id, serial, plan.id, time, touched]).await?;
        if touched.len() <= MOST_BYTES_INDEXED {
            for hash in HashSet::<&[u8]>::from_iter(touched.chunks(4)) {
                self.write_row(&INDEX, args![plan.workspace_id, hash, serial]).await?;
            }
        }
        Ok(())
    }

    pub async fn sighting_update(&mut self, number: i64, script: &Script) -> Result<()> {
        let sealed = self.store.0.keyring.key.seal(&script.encode());
        self.run("UPDATE sightings SET record = $2 WHERE seq = $1", args![number, sealed]).await.map(drop)
    }

    /// Deletes the older sightings, and what is left in the index of the applies that have been deleted.
    pub async fn history_prune(&mut self, workspace: WorkspaceId, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM touches WHERE workspace_id = $1 AND serial NOT IN (SELECT serial FROM history WHERE workspace_id = $1)";
        self.run(sql, args![workspace]).await?;
        let sql = "DELETE FROM sightings WHERE workspace_id = $1 AND time < $2";
        self.run(sql, args![workspace, before]).await.map(drop)
    }

    /// Keeps those of `changes` that are not part of the workspace's known drift.
    pub async fn sighting_insert(&mut self, workspace: &Workspace, time: Timestamp, changes: &[Change]) -> Result<()> {
        let sql = "SELECT standing FROM sightings WHERE workspace_id = $1 AND standing IS NOT NULL";
        let known = match self.run(sql, args![workspace.id]).await?.first() {
            Some(row) if workspace.drift.is_some() => row.get::<&[u8]>(0)?.as_chunks().0.iter().copied().collect(),
            _ => HashSet::<[u8; 8]>::new(),
        };
        let keyring = &self.store.0.keyring;
        let fingerprint = |change: &Change| {
            let (flags, bytes) = change.after.as_ref().map_or((None, &[][..]), |live| (Some(live.flags), &live.bytes));
            let hash = keyring.hash(&[format!("{} {flags:?}", change.key).as_bytes(), bytes]);
            std::array::from_fn(|index| hash[index])
        };
        let standing: Vec<[u8; 8]> = changes.iter().map(fingerprint).collect();
        let new = changes.iter().zip(&standing).filter(|(_, fingerprint)| !known.contains(*fingerprint));
        let new = Script { changes: new.map(|(change, _)| change.clone()).collect(), ..Script::default() };
        let touched: Vec<u8> = new.changes.iter().flat_map(|change| path_hash(&change.key.path)).collect();
        let sealed = keyring.key.seal(&new.encode());

        let sql = "UPDATE sightings SET standing = NULL WHERE workspace_id = $1 AND standing IS NOT NULL";
        self.run(sql, args![workspace.id]).await?;
        let sql = "INSERT INTO sightings (workspace_id, serial, time, touched, standing, record)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        self.run(sql, args![workspace.id, workspace.serial, time, touched, standing.concat(), sealed]).await?;
        let sql = "DELETE FROM sightings WHERE workspace_id = $1 AND seq <= (
                       SELECT seq FROM sightings WHERE workspace_id = $1 ORDER BY seq DESC LIMIT 1 OFFSET $2)";
        self.run(sql, args![workspace.id, MOST_SIGHTINGS]).await.map(drop)
    }
}
