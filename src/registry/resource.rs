//! What a kind of named resource must say of itself.

use serde_json::Value;

use super::shape::Shape;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::Result;
use crate::domain::{Actor, Permission, PlanId, Refusal};
use crate::edit::many::Many;
use crate::model::{Limits, SetupSection};
use crate::store::{Db, Registered};

/// It is implemented for the stored record.
pub trait Resource: Registered + Clone + Send + Sync + 'static {
    /// As messages say it. With `_` for a space, it also starts the actions of the audit log.
    const NOUN: &str;
    const SECTION: SetupSection;
    /// Whether a team's admin may have some of their own. Then implement `give_to_team` and `owner`.
    const IS_OPEN_TO_TEAMS: bool = false;
    /// What an admin gives.
    type Input: Clone + Send + 'static;

    /// Checks the input, and takes the secrets that it leaves out from `old`. It may run twice, and on a blocking thread.
    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, author: &Author) -> Result<Self>;

    /// Its fields as a setup file spells them, with the secrets marked.
    fn shape(&self) -> Shape;

    /// The audit log is stored in the clear, so this must hold no secret. `None` records nothing.
    fn audit_detail(&self, old: Option<&Self>) -> Option<Value>;

    /// Does what follows from a save or a delete, in the same transaction. It may still refuse.
    fn follow(many: &mut Many, change: Replacement<'_, Self>) -> impl Future<Output = Result<Affected>> + Send;

    /// The checks that ask other services. They run before any lock is taken.
    fn try_out(&self, _app: &App, _old: Option<&Self>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The checks of a put that read other records, under the lock. A setup checks its whole result instead.
    fn check_beside_others(&self, _db: &mut Db) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Marks what a team's admin gives as the team's, or refuses it if it reaches past the team.
    fn give_to_team(_input: &mut Self::Input, _old: Option<&Self>, actor: &Actor) -> Result<()> {
        Ok(actor.may_run_server()?)
    }

    /// The team that it belongs to, and the globs of the workspaces that it covers.
    fn owner(&self) -> Option<(&String, &[String])> {
        None
    }

    /// Whether the actor may change or delete it.
    fn check_open_to(&self, actor: &Actor) -> Result<(), Refusal> {
        let is_theirs = |(team, globs): (&String, _)| actor.team_covering(globs).is_ok_and(|own| own.name == *team);
        match actor.may_run_server() {
            Err(_) if self.owner().is_some_and(is_theirs) => Ok(()),
            Err(_) if Self::IS_OPEN_TO_TEAMS => {
                let on = format!("all workspaces (*), since the {} {:?} is not your team's", Self::NOUN, self.name());
                Err(Permission::Administer.refusal(on))
            }
            verdict => verdict,
        }
    }

    /// Whether the actor may change any of this kind.
    fn check_kind_open_to(actor: &Actor) -> Result<(), Refusal> {
        if Self::IS_OPEN_TO_TEAMS { actor.may_serve_a_team() } else { actor.may_run_server() }
    }

    /// What the caller of a put waits for after the commit. A setup leaves that to the jobs.
    fn after_put(&self, _app: &App, _affected: &Affected) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn after_delete(&self, _app: &App, _affected: &Affected) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Those of `all` that the caller may read.
    fn visible(_app: &App, caller: &Caller, mut all: Vec<Self>) -> impl Future<Output = Result<Vec<Self>>> + Send {
        async move {
            Self::check_kind_open_to(caller)?;
            all.retain(|record| record.check_open_to(caller).is_ok());
            Ok(all)
        }
    }

    /// One that the server's environment defines. It can be read, but not saved or deleted.
    fn built_in(_app: &App) -> Option<Self> {
        None
    }

    /// Refuses a name that nobody may save or delete.
    fn check_not_reserved(_name: &str) -> Result<()> {
        Ok(())
    }

    /// Why a setup neither prunes nor exports it.
    fn reason_to_keep(&self) -> Option<&'static str> {
        None
    }

    /// Its `ETag`, which is never 0. The digest is keyed, so nobody can test a guess at a secret against it.
    fn version(&self, db: &Db) -> u64 {
        let digest = db.fingerprint(serde_json::json!(self).to_string().as_bytes());
        u128::from_le_bytes(digest.0) as u64 | 1
    }
}

pub struct Author {
    pub caller: Caller,
    pub limits: Limits,
}

impl Author {
    /// The record that the input makes, if the author may save it over `old`.
    pub fn record<R: Resource>(&self, name: &str, mut input: R::Input, old: Option<&R>) -> Result<R> {
        R::check_kind_open_to(&self.caller)?;
        R::check_not_reserved(name)?;
        if self.caller.may_run_server().is_err() {
            old.map_or(Ok(()), |old| old.check_open_to(&self.caller))?;
            R::give_to_team(&mut input, old, &self.caller)?;
        }
        R::from_input(name, input, old, self)
    }
}

pub struct Replacement<'a, R> {
    pub name: &'a str,
    /// `None` if it is new.
    pub old: Option<&'a R>,
    /// `None` if it is deleted.
    pub new: Option<&'a R>,
}

/// What a change to a resource bears on.
#[derive(Default)]
pub struct Affected {
    pub workspaces: Vec<String>,
    pub plans: Vec<PlanId>,
}
