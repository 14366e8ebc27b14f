//! Issuing and revoking tokens.

pub mod grants;
pub mod json;
pub mod page;
pub mod routes;
mod sessions;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use crate::app::access::{Caller, new_credential};
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::app::{App, audit};
use crate::domain::access::identity::ADMIN;
use crate::domain::{Grant, SYSTEM, TokenId};
use crate::model::Globs;
use crate::store::records::{Origin, Token};

/// Returns the token's text too, which is not kept.
async fn create(
    app: &App,
    caller: &Caller,
    subject: String,
    grants: Vec<Grant>,
    groups: Vec<String>,
    expires_at: Option<Timestamp>,
) -> Result<(Token, String)> {
    caller.may_run_server()?;
    check_subject(&subject)?;
    check_grants("grants", &grants, usize::from(groups.is_empty()))?;
    if groups.len() > 100 {
        return Err(Error::field("groups", "can have 100 names at most"));
    }
    groups.iter().enumerate().try_for_each(|(index, name)| check_plain(&format!("groups[{index}]"), name))?;
    if expires_at.is_some_and(|end| end <= Timestamp::now()) {
        return Err(Error::field("expires_at", "is in the past"));
    }
    let created_by = caller.subject.clone();
    let token = Token {
        id: TokenId(Uuid::new_v4()),
        subject,
        grants,
        groups,
        origin: Origin::Issued,
        created_by,
        created_at: Timestamp::now(),
        expires_at,
        used_at: None,
    };
    let text = new_credential("kvp");

    let mut tx = app.store.begin().await?;
    tx.token_insert(&token, &app.store.credential_hash(&text)).await?;
    let Token { subject, grants, groups, .. } = &token;
    let detail = json!({"subject": subject, "grants": grants, "groups": groups, "expires_at": expires_at});
    audit::record(&mut tx, &caller.subject, "token.create", None, token.id.to_string(), detail).await?;
    tx.commit().await?;
    Ok((token, text))
}

async fn list(app: &App, caller: &Caller, page: &PageRequest) -> Result<Page<Token>> {
    caller.may_run_server()?;
    let tokens = app.store.read().tokens_before(page.before_number()?, page.to_fetch()).await?;
    page.fill_numbered(tokens).counted(async { Ok(app.store.read().tokens_count().await?) }).await
}

async fn revoke(app: &App, caller: &Caller, id: &str) -> Result<()> {
    caller.may_run_server()?;
    let missing = || Error::not_found("token", id);
    let mut tx = app.store.begin().await?;
    let token = tx.token_delete(id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    let detail = json!({"subject": token.subject});
    audit::record(&mut tx, &caller.subject, "token.revoke", None, token.id.to_string(), detail).await?;
    Ok(tx.commit().await?)
}

/// Ends every token and session of a subject, in any letter case, and returns how many tokens and sign-ins that was.
async fn revoke_subject(app: &App, caller: &Caller, subject: &str) -> Result<usize> {
    caller.may_run_server()?;
    if subject.is_empty() || subject.len() > 2000 || crate::planner::text::printable(subject) != subject {
        return Err(Error::field("subject", "must name a person or a job"));
    }
    let mut tx = app.store.begin().await?;
    let mut count = tx.tokens_delete_where(|token| token.subject.eq_ignore_ascii_case(subject)).await?;
    if subject == ADMIN {
        count += tx.sessions_delete_of(&app.access.admin_token_hash).await?;
    }
    let detail = json!({"subject": subject, "revoked": count});
    audit::record(&mut tx, &caller.subject, "token.revoke_all", None, subject.to_owned(), detail).await?;
    tx.commit().await?;
    Ok(count)
}

/// Two names that look alike would let one person pass for two approvers, or one group for another.
pub fn check_plain(field: &str, name: &str) -> Result<()> {
    let is_plain = crate::planner::text::printable(name) == name && name.trim() == name;
    if name.is_empty() || name.len() > 200 || !is_plain {
        let rule = "must have 1 to 200 bytes, with no invisible character and no space at either end";
        return Err(Error::field(field, rule));
    }
    Ok(())
}

fn check_subject(subject: &str) -> Result<()> {
    check_plain("subject", subject)?;
    if subject == SYSTEM {
        return Err(Error::Invalid(format!("the subject {SYSTEM:?} stands for the server itself")));
    }
    Ok(())
}

pub fn check_grants(field: &str, grants: &[Grant], least: usize) -> Result<()> {
    if !(least..=100).contains(&grants.len()) {
        return Err(Error::field(field, format!("must list {least} to 100 roles")));
    }
    for (index, Grant { workspaces, .. }) in grants.iter().enumerate() {
        let invalid = |problem: String| Error::in_field(format!("{field}[{index}].workspaces"), problem);
        Globs::new([workspaces]).map_err(|error| invalid(error.to_string()))?;
        if workspaces.len() > 200 || !can_match_a_name(workspaces) {
            return Err(invalid(format!("the glob {workspaces:?} can match no workspace's name")));
        }
    }
    Ok(())
}

/// Catches a list, a negation or a regular expression that was written where a glob belongs.
fn can_match_a_name(glob: &str) -> bool {
    let mut depth = 0;
    glob.chars().all(|character| {
        depth += i32::from("[{".contains(character)) - i32::from("]}".contains(character));
        character.is_ascii_alphanumeric() || "._-*?[]{}".contains(character) || (depth > 0 && "!^,".contains(character))
    })
}
