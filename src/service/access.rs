//! Who is calling, and what they may do. Permission is decided here and nowhere else.

use jiff::{SignedDuration, Timestamp};
use subtle::ConstantTimeEq;

use super::records::{Grant, Plan, PlanId, Workspace};
use super::tokens::new_credential;
use super::{Error, Result, Service};
use crate::model::{Globs, Role};

const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(12);

#[derive(Clone)]
pub struct Caller {
    pub subject: String,
    pub grants: Vec<Grant>,
    patterns: Vec<(Role, Globs)>,
    proof: Proof,
}

/// Something that is done to one workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    View,
    /// Read or change the configuration and the variables, or export keys.
    Configure,
    Plan,
    Approve,
    Apply,
    Freeze,
    /// Change settings, reveal outputs, abandon an apply, read the audit log, or delete the workspace.
    Administer,
}

/// The hash of what the caller showed, so that a long stream can ask whether it still counts.
#[derive(Clone)]
enum Proof {
    Token(Vec<u8>),
    Session(Vec<u8>),
}

impl Deed {
    pub fn role(self) -> Role {
        match self {
            Self::View => Role::Viewer,
            Self::Configure | Self::Plan => Role::Planner,
            Self::Approve => Role::Approver,
            Self::Apply | Self::Freeze => Role::Operator,
            Self::Administer => Role::Admin,
        }
    }
}

impl Caller {
    /// To a caller who may not view it, a workspace does not exist.
    pub fn may(&self, deed: Deed, workspace: &str) -> Result<()> {
        if !self.can(Deed::View, workspace) {
            return Err(Error::not_found("workspace", workspace));
        }
        if !self.can(deed, workspace) {
            return Err(Error::Forbidden { role: deed.role(), on: format!("workspace {workspace:?}") });
        }
        Ok(())
    }

    pub fn can(&self, deed: Deed, workspace: &str) -> bool {
        self.patterns.iter().any(|(role, names)| role.includes(deed.role()) && names.matches(workspace))
    }

    /// For what reaches past any one workspace: tokens, clusters, repositories, and making or unconfining a workspace.
    pub fn may_run_server(&self) -> Result<()> {
        self.may_everywhere(Role::Admin)
    }

    pub fn may_read_metrics(&self) -> Result<()> {
        self.may_everywhere(Role::Viewer)
    }

    pub fn may_read_audit(&self) -> Result<()> {
        match self.grants.iter().any(|grant| grant.role == Role::Admin) {
            true => Ok(()),
            false => Err(Error::Forbidden { role: Role::Admin, on: "a workspace".to_owned() }),
        }
    }

    pub(super) fn may_on_plan(&self, deed: Deed, plan: &Plan) -> Result<()> {
        if !self.can(Deed::View, &plan.workspace) {
            return Err(Error::not_found("plan", plan.id));
        }
        self.may(deed, &plan.workspace)
    }

    fn may_everywhere(&self, role: Role) -> Result<()> {
        match self.grants.iter().any(|grant| grant.role.includes(role) && matches!(&*grant.workspaces, "*" | "**")) {
            true => Ok(()),
            false => Err(Error::Forbidden { role, on: "all workspaces (*)".to_owned() }),
        }
    }

    fn new(subject: String, grants: Vec<Grant>, proof: Proof) -> Self {
        let compile = |grant: &Grant| Some((grant.role, Globs::new([&grant.workspaces]).ok()?));
        Self { subject, patterns: grants.iter().filter_map(compile).collect(), grants, proof }
    }
}

impl Service {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        self.identify(Proof::Token(self.store().credential_hash(token))).await
    }

    pub async fn authenticate_session(&self, session: &str) -> Result<Caller> {
        self.identify(Proof::Session(self.store().credential_hash(session))).await
    }

    /// Trades a token for a session, which ends with the token or after twelve hours.
    pub async fn session_start(&self, token: &str) -> Result<String> {
        self.authenticate(token).await?;
        let session = new_credential("kvs");
        let [hash, token_hash] = [session.as_str(), token].map(|credential| self.store().credential_hash(credential));
        let mut tx = self.store().begin().await?;
        tx.session_insert(&hash, &token_hash, Timestamp::now() + SESSION_LIFE).await?;
        tx.commit().await?;
        Ok(session)
    }

    pub async fn session_end(&self, session: &str) -> Result<()> {
        let mut tx = self.store().begin().await?;
        tx.session_delete(&self.store().credential_hash(session)).await?;
        Ok(tx.commit().await?)
    }

    /// Fails once the caller's token has expired or been revoked.
    pub(super) async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        self.identify(caller.proof.clone()).await.map(drop)
    }

    pub(super) async fn find_workspace(&self, caller: &Caller, deed: Deed, name: &str) -> Result<Workspace> {
        caller.may(deed, name)?;
        self.store().read().workspace_named(name).await?.ok_or_else(|| Error::not_found("workspace", name))
    }

    pub(super) async fn find_plan(&self, caller: &Caller, deed: Deed, id: PlanId) -> Result<Plan> {
        let plan = self.store().read().plan(id).await?.ok_or_else(|| Error::not_found("plan", id))?;
        caller.may_on_plan(deed, &plan)?;
        Ok(plan)
    }

    async fn identify(&self, proof: Proof) -> Result<Caller> {
        let mut db = self.store().read();
        let hash = match &proof {
            Proof::Token(hash) => hash.clone(),
            Proof::Session(hash) => {
                db.session_token(hash).await?.ok_or(Error::Unauthorized("the session has ended"))?
            }
        };
        if hash.ct_eq(&self.0.admin_token_hash).into() {
            let everything = Grant { role: Role::Admin, workspaces: "*".to_owned() };
            return Ok(Caller::new("admin".to_owned(), vec![everything], proof));
        }
        let token =
            db.token_hashed(&hash).await?.ok_or(Error::Unauthorized("the token is wrong, or has been revoked"))?;
        if token.expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(Error::Unauthorized("the token has expired"));
        }
        Ok(Caller::new(token.subject, token.grants, proof))
    }
}
