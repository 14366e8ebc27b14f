//! The CI platforms that are trusted, and the trade of a job's own token for one of kvplan's.

pub mod json;
pub mod page;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use self::json::NewIssuer;
use super::tokens::{self, check_grants};
use crate::app::access::new_credential;
use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::app::{App, audit};
use crate::clients::oidc::{self, Claims};
use crate::domain::access::identity;
use crate::domain::access::trust::Trust;
use crate::edit::many::Many;
use crate::model::SetupSection;
use crate::planner::text::printable;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::records::{Issuer, Origin, Token};
use serde_json::Value;

const JOB_LIFE: SignedDuration = SignedDuration::from_hours(1);

impl Resource for Issuer {
    const NOUN: &str = "issuer";
    const SECTION: SetupSection = SetupSection::Issuers;
    type Input = NewIssuer;

    fn from_input(name: &str, input: Self::Input, _: Option<&Self>, _: &Author) -> Result<Self> {
        let issuer = input.named(name.to_owned());
        check(&issuer)?;
        Ok(issuer)
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &[])
    }

    fn audit_detail(&self, _: Option<&Self>) -> Option<Value> {
        Some(json!({"issuer": self.issuer, "audience": self.audience, "trusts": self.trusts}))
    }

    async fn follow(many: &mut Many, Replacement { name, old, new }: Replacement<'_, Self>) -> Result<Affected> {
        // The tokens that it has given carry the old grants.
        if old != new {
            many.tx
                .tokens_delete_where(|token| matches!(&token.origin, Origin::Job { issuer } if issuer == name))
                .await?;
        }
        Ok(Affected::default())
    }
}

impl Served for Issuer {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["issuer", "issuers"],
        nouns: ["an issuer", "issuers"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`. A change ends the tokens that its jobs hold.",
        get: "Needs `admin` on `*`.",
        delete: "Needs `admin` on `*`. The tokens that its jobs hold end with it.",
    };
    type Body = NewIssuer;
    type Shown = json::Issuer;

    async fn show(self, _: &App) -> Result<Self::Shown> {
        Ok(self.into())
    }
}

/// Returns the new token's text, and when it expires. One address can be saved under several names, and the first
/// that trusts the job counts.
pub async fn exchange(app: &App, jwt: &str) -> Result<(String, Timestamp)> {
    let claimed = oidc::claimed_issuer(jwt);
    let saved = app.store.read().registry_all::<Issuer>().await?;
    let mut refusal = Error::Unauthorized("the identity token is not a JWT from a saved issuer");
    for issuer in saved.iter().filter(|saved| Some(&saved.issuer) == claimed.as_ref()) {
        match app.verifier.verify(jwt, &issuer.issuer, &issuer.audience).await {
            Ok(claims) if issuer.trusts_admitting(&claims).next().is_some() => {
                return admit(app, issuer, claims).await;
            }
            Ok(claims) => refusal = Error::Denied(issuer.why_not_admitted(&claims)),
            Err(_) if matches!(refusal, Error::Denied(_)) => {}
            Err(error) => refusal = error.into(),
        }
    }
    Err(refusal)
}

async fn admit(app: &App, issuer: &Issuer, claims: Claims) -> Result<(String, Timestamp)> {
    let text = new_credential("kvp");
    let end = Timestamp::now() + JOB_LIFE;
    let subject = printable(&identity::job_subject(&issuer.name, &claims));
    let token = Token {
        grants: issuer.trusts_admitting(&claims).flat_map(|trust| trust.grants.clone()).collect(),
        ..Token::short_lived(subject, Origin::Job { issuer: issuer.name.clone() }, end)
    };
    let mut tx = app.store.begin_on_registry().await?;
    if tx.registry_get::<Issuer>(&issuer.name).await?.as_ref() != Some(issuer) {
        return Err(Error::Overloaded("the issuer has just been changed; try again".to_owned()));
    }
    tx.token_insert(&token, &app.store.credential_hash(&text)).await?;
    let detail = json!({"issuer": issuer.name, "claims": claims, "grants": token.grants, "expires_at": end});
    audit::record(&mut tx, &token.subject, "token.exchange", None, token.id.to_string(), detail).await?;
    tx.commit().await?;
    Ok((text, end))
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

fn check(Issuer { name, issuer, audience, trusts }: &Issuer) -> Result<()> {
    check_name("CI issuer", name)?;
    oidc::check_issuer(issuer).map_err(|rule| Error::field("issuer", rule))?;
    tokens::check_plain("audience", audience)?;
    if trusts.len() > 1000 {
        return Err(Error::field("trusts", "can have 1000 entries at most"));
    }
    for (index, trust) in trusts.iter().enumerate() {
        if let Some(flaw) = trust.flaw(issuer) {
            return Err(Error::field(format!("trusts[{index}].claims"), flaw));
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
