//! Who is calling: tokens and sessions become a [`Caller`].

pub mod checked;

use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;
use jiff::{SignedDuration, Timestamp};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::error::{Error, Result};
use crate::domain::access::identity::{ADMIN, own_group};
use crate::domain::{Actor, Grant, Secret};
use crate::model::Role;
use crate::store::Store;
use crate::store::records::{Origin, SessionKind};

/// Starts a session that `kvplan login` holds. The API takes those, and never a browser's.
pub const LOGIN_PREFIX: &str = "kvl";
pub const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(12);
const USE_NOTED_EVERY: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone)]
pub struct Access {
    pub store: Store,
    pub admin_token_hash: Vec<u8>,
    /// Whom to ask for a grant.
    contact: String,
}

/// An actor who has proved who they are.
#[derive(Clone)]
pub struct Caller {
    actor: Arc<Actor>,
    proof: Proof,
    /// Of the token that was shown, or that is behind the session.
    pub token_hash: Vec<u8>,
    pub expires_at: Option<Timestamp>,
}

/// The hash of what the caller showed, so that a long stream can ask whether it still counts.
#[derive(Clone)]
enum Proof {
    Token(Vec<u8>),
    Session(Vec<u8>),
}

impl Deref for Caller {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.actor
    }
}

impl Caller {
    /// A session that is made from another does not outlast it, so that none can be renewed without end.
    pub fn end_of_new_session(&self) -> Timestamp {
        (Timestamp::now() + SESSION_LIFE).min(self.expires_at.unwrap_or(Timestamp::MAX))
    }

    pub fn session_hash(&self) -> Option<&[u8]> {
        match &self.proof {
            Proof::Session(hash) => Some(hash),
            Proof::Token(_) => None,
        }
    }
}

impl Access {
    pub fn new(store: Store, admin_token: &Secret, contact: String) -> Self {
        Self { admin_token_hash: store.credential_hash(admin_token.expose()), store, contact }
    }

    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let hash = self.store.credential_hash(token);
        let is_login = token.split_once('_').is_some_and(|(prefix, _)| prefix == LOGIN_PREFIX);
        self.identify(if is_login { Proof::Session(hash) } else { Proof::Token(hash) }).boxed().await
    }

    pub async fn authenticate_session(&self, session: &str) -> Result<Caller> {
        self.identify(Proof::Session(self.store.credential_hash(session))).boxed().await
    }

    /// Trades a token for a session, which ends with the token or after twelve hours.
    pub async fn session_start(&self, token: &str) -> Result<String> {
        let caller = self.authenticate(token).await?;
        let session = new_credential("kvs");
        let mut tx = self.store.begin().await?;
        let hash = self.store.credential_hash(&session);
        tx.session_insert(&hash, &caller.token_hash, SessionKind::Browser, caller.end_of_new_session()).await?;
        tx.commit().await?;
        Ok(session)
    }

    pub async fn session_end(&self, session: &str) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.session_delete(&self.store.credential_hash(session)).await?;
        Ok(tx.commit().await?)
    }

    /// What to tell someone who has no grant at all.
    pub fn advice(&self, caller: &Caller) -> Option<String> {
        let groups = match &caller.groups[..] {
            [] => "Your provider sent no groups.".to_owned(),
            groups => format!("Your groups are: {}.", groups.join(", ")),
        };
        let advice = format!("{} has no role here yet. Ask {} for one. {groups}", caller.subject, self.contact);
        caller.grants.is_empty().then_some(advice)
    }

    /// The caller with today's grants. Fails once their token has expired or been revoked.
    pub async fn reauthenticate(&self, caller: &Caller) -> Result<Caller> {
        self.identify(caller.proof.clone()).await
    }

    async fn identify(&self, proof: Proof) -> Result<Caller> {
        let mut db = self.store.read();
        let (hash, session_end) = match &proof {
            Proof::Token(hash) => (hash.clone(), None),
            Proof::Session(hash) => {
                let (hash, end) = db.session_token(hash).await?.ok_or(Error::Unauthorized("the session has ended"))?;
                (hash, Some(end))
            }
        };
        if hash.ct_eq(&self.admin_token_hash).into() {
            let everything = Grant { role: Role::Admin, workspaces: "*".to_owned() };
            let actor = Actor::new(ADMIN.to_owned(), vec![everything]).into();
            return Ok(Caller { actor, proof, token_hash: hash, expires_at: session_end });
        }
        let token =
            db.token_hashed(&hash).await?.ok_or(Error::Unauthorized("the token is wrong, or has been revoked"))?;
        if token.expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(Error::Unauthorized("the token has expired"));
        }
        let is_noted = token.used_at.is_some_and(|time| Timestamp::now().duration_since(time) <= USE_NOTED_EVERY);
        if token.origin == Origin::Issued && !is_noted {
            // Beside the request, which must not wait for the database's writer.
            let store = self.store.clone();
            tokio::spawn(async move { store.token_note_use(token.id).await });
        }
        let own = (token.origin == Origin::SignIn).then(|| own_group(&token.subject));
        let groups = db.groups_named(&token.groups.iter().chain(&own).collect::<Vec<_>>()).await?;
        let grants = token.grants.into_iter().chain(groups.into_iter().flat_map(|group| group.grants)).collect();
        let mut actor = Actor::new(token.subject, grants).in_groups(token.groups);
        if actor.is_admin_of_some() {
            let teams = db.registry_all().await?;
            if !teams.is_empty() {
                actor = actor.among_teams(teams, db.workspace_names().await?);
            }
        }
        let actor = actor.into();
        Ok(Caller { actor, proof, token_hash: hash, expires_at: token.expires_at.into_iter().chain(session_end).min() })
    }
}

/// 244 random bits. The prefix lets a secret scanner recognise it.
pub fn new_credential(prefix: &str) -> String {
    format!("{prefix}_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}
