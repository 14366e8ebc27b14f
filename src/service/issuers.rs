//! The CI platforms that are trusted, and the trade of a job's own token for one of kvplan's.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::names::check_name;
use super::records::{Issuer, Origin, Token};
use super::tokens::check_grants;
use super::{Caller, Error, Page, PageRequest, Result, audit, new_credential};
use crate::domain::identity;
use crate::domain::trust::Trust;
use crate::oidc::{self, Claims, Verifier};
use crate::planner::text::printable;
use crate::store::{Store, Tx};

const JOB_LIFE: SignedDuration = SignedDuration::from_hours(1);

pub struct Issuers {
    pub(super) store: Store,
    pub(super) verifier: Verifier,
}

impl Issuers {
    /// Returns whether the issuer is new. A change ends the tokens that it has given, since they carry the old grants.
    pub async fn put(&self, caller: &Caller, issuer: &Issuer, must_be_new: bool) -> Result<bool> {
        caller.may_run_server()?;
        check(issuer)?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let old = tx.registry_get::<Issuer>(&issuer.name).await?;
        if must_be_new && old.is_some() {
            return Err(Error::conflict("issuer_exists", format!("there is an issuer {:?} already", issuer.name)));
        }
        save(&mut tx, caller, issuer).await?;
        tx.commit().await?;
        Ok(old.is_none())
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<Issuer> {
        caller.may_run_server()?;
        self.store.read().registry_get(name).await?.ok_or_else(|| Error::not_found("issuer", name))
    }

    pub async fn list(&self, caller: &Caller, page: &PageRequest) -> Result<Page<Issuer>> {
        caller.may_run_server()?;
        Ok(page.fill_named(self.store.read().registry_all::<Issuer>().await?, |issuer| &issuer.name))
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.may_run_server()?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        remove(&mut tx, caller, name).await?;
        Ok(tx.commit().await?)
    }

    /// Returns the new token's text, and when it expires. One address can be saved under several names, and the first
    /// that trusts the job counts.
    pub async fn exchange(&self, jwt: &str) -> Result<(String, Timestamp)> {
        let (claimed, saved) = (oidc::claimed_issuer(jwt), self.store.read().registry_all::<Issuer>().await?);
        let mut refusal = Error::Unauthorized("the identity token is not a JWT from a saved issuer");
        for issuer in saved.iter().filter(|saved| Some(&saved.issuer) == claimed.as_ref()) {
            match self.verifier.verify(jwt, &issuer.issuer, &issuer.audience).await {
                Ok(claims) if issuer.trusts_admitting(&claims).next().is_some() => {
                    return self.admit(issuer, claims).await;
                }
                Ok(claims) => refusal = Error::Denied(issuer.why_not_admitted(&claims)),
                Err(_) if matches!(refusal, Error::Denied(_)) => {}
                Err(error) => refusal = error.into(),
            }
        }
        Err(refusal)
    }

    async fn admit(&self, issuer: &Issuer, claims: Claims) -> Result<(String, Timestamp)> {
        let (text, end) = (new_credential("kvp"), Timestamp::now() + JOB_LIFE);
        let subject = printable(&identity::job_subject(&issuer.name, &claims));
        let token = Token {
            grants: issuer.trusts_admitting(&claims).flat_map(|trust| trust.grants.clone()).collect(),
            ..Token::short_lived(subject, Origin::Job { issuer: issuer.name.clone() }, end)
        };
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        if tx.registry_get::<Issuer>(&issuer.name).await?.as_ref() != Some(issuer) {
            return Err(Error::Overloaded("the issuer has just been changed; try again".to_owned()));
        }
        tx.token_insert(&token, &self.store.credential_hash(&text)).await?;
        let detail = json!({"issuer": issuer.name, "claims": claims, "grants": token.grants, "expires_at": end});
        audit::record(&mut tx, &token.subject, "token.exchange", None, token.id.to_string(), detail).await?;
        tx.commit().await?;
        Ok((text, end))
    }
}

impl Issuer {
    /// A sentence on each trust that an older version saved, and that does not count.
    pub fn warnings(&self) -> Vec<String> {
        (0..self.trusts.len()).filter_map(|index| self.warning(index)).collect()
    }

    fn warning(&self, index: usize) -> Option<String> {
        let flaw = self.trusts[index].flaw(&self.issuer)?;
        Some(format!("trusts[{index}] of the issuer {:?} does not count: its claims {flaw}", self.name))
    }

    fn trusts_admitting(&self, claims: &Claims) -> impl Iterator<Item = &Trust> {
        self.trusts.iter().filter(|trust| trust.matches(claims) && trust.flaw(&self.issuer).is_none())
    }

    fn why_not_admitted(&self, claims: &Claims) -> String {
        let matching = self.trusts.iter().position(|trust| trust.matches(claims));
        let warning = matching.and_then(|index| self.warning(index));
        warning.unwrap_or_else(|| format!("no trust matches the claims of {}", claims["sub"]))
    }
}

async fn end_jobs(tx: &mut Tx, name: &str) -> Result<()> {
    tx.tokens_delete_where(|token| matches!(&token.origin, Origin::Job { issuer } if issuer == name)).await?;
    Ok(())
}

pub(super) async fn save(tx: &mut Tx, caller: &Caller, issuer: &Issuer) -> Result<()> {
    if tx.registry_get::<Issuer>(&issuer.name).await?.is_some_and(|old| old != *issuer) {
        end_jobs(tx, &issuer.name).await?;
    }
    tx.registry_put(issuer).await?;
    let detail = json!({"issuer": issuer.issuer, "audience": issuer.audience, "trusts": issuer.trusts});
    audit::record(tx, &caller.subject, "issuer.put", None, issuer.name.clone(), detail).await
}

pub(super) async fn remove(tx: &mut Tx, caller: &Caller, name: &str) -> Result<()> {
    let issuer = tx.registry_delete::<Issuer>(name).await?.ok_or_else(|| Error::not_found("issuer", name))?;
    end_jobs(tx, name).await?;
    audit::record(tx, &caller.subject, "issuer.delete", None, issuer.name, json!({})).await
}

pub(super) fn check(Issuer { name, issuer, audience, trusts }: &Issuer) -> Result<()> {
    check_name("CI issuer", name)?;
    oidc::check_issuer(issuer).map_err(|rule| Error::Invalid(format!("issuer {rule}")))?;
    super::tokens::check_plain("audience", audience)?;
    if trusts.len() > 1000 {
        return Err(Error::Invalid("trusts can have 1000 entries at most".to_owned()));
    }
    for (index, trust) in trusts.iter().enumerate() {
        if let Some(flaw) = trust.flaw(issuer) {
            return Err(Error::Invalid(format!("trusts[{index}].claims {flaw}")));
        }
        check_grants(&format!("trusts[{index}].grants"), &trust.grants, 1)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_trust_that_admits_everyone_does_not_count_and_says_why() {
        let trust =
            |name: &str, pattern: &str| Trust { claims: [(name.into(), pattern.into())].into(), grants: vec![] };
        let issuer = Issuer {
            name: "github".to_owned(),
            issuer: "https://token.actions.githubusercontent.com".to_owned(),
            audience: "kvplan".to_owned(),
            trusts: vec![trust("repository_id", "7"), trust("ref", "refs/heads/main")],
        };
        let job = |id: u32| json!({"repository_id": id, "ref": "refs/heads/main"}).as_object().unwrap().clone();
        assert_eq!(issuer.trusts_admitting(&job(7)).count(), 1);
        assert_eq!(issuer.trusts_admitting(&job(8)).count(), 0);
        let why = issuer.why_not_admitted(&job(8));
        assert!(why.starts_with("trusts[1] of the issuer \"github\" does not count") && why.contains("repository_id"));
        assert_eq!(issuer.warnings(), [why]);
    }
}
