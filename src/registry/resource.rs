//! What a kind of named resource must say of itself.

use serde_json::Value;

use super::shape::Shape;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::Result;
use crate::domain::PlanId;
use crate::edit::many::Many;
use crate::model::{Limits, SetupSection};
use crate::store::{Db, Registered};

/// It is implemented for the stored record.
pub trait Resource: Registered + Clone + Send + Sync + 'static {
    /// As messages say it. With `_` for a space, it also starts the actions of the audit log.
    const NOUN: &str;
    const SECTION: SetupSection;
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

    /// What the caller of a put waits for after the commit. A setup leaves that to the jobs.
    fn after_put(&self, _app: &App, _affected: &Affected) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn after_delete(&self, _app: &App, _affected: &Affected) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Those of `all` that the caller may read.
    fn visible(_app: &App, caller: &Caller, all: Vec<Self>) -> impl Future<Output = Result<Vec<Self>>> + Send {
        async move { Ok(caller.may_run_server().map(|()| all)?) }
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
    pub subject: String,
    pub limits: Limits,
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
