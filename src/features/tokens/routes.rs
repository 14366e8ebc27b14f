//! Tokens.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::json::{Exchange, Identity, Login, NewToken, Revocation, Revoked, ShortLivedToken, Token};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::features::sign_on::logins;
use crate::features::{issuers, tokens};
use crate::http::answers;
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// For the routes that anyone can call.
const STRANGERS_BYTES: usize = 64 << 10;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(revoke_subject))
        .routes(routes!(exchange_token))
        .routes(routes!(login))
        .routes(routes!(logout))
        .routes(routes!(whoami))
}

/// Create a token
///
/// Needs `admin` on `*`. Only a hash is stored, so the answer is the one time that the token is shown.
#[utoipa::path(post, path = "/v1/tokens", tag = "administration", request_body = NewToken,
    responses((status = 201, description = "The token.", body = Token)))]
async fn create_token(State(app): State<App>, caller: Caller, body: Body) -> Result<(StatusCode, Json<Token>)> {
    caller.may_run_server()?;
    let NewToken { subject, grants, groups, expires_at } = body.json().await?;
    let (token, text) =
        tokens::create(&app, &caller, subject, grants.into_iter().map(Into::into).collect(), groups, expires_at)
            .await?;
    Ok((StatusCode::CREATED, Json(Token { token: Some(text), ..token.into() })))
}

/// List tokens
///
/// Needs `admin` on `*`. Newest first.
#[utoipa::path(get, path = "/v1/tokens", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of tokens.", body = List<Token>)))]
async fn list_tokens(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Token>>> {
    Ok(Json(tokens::list(&app, &caller, &page).await?.into()))
}

/// Revoke a token
///
/// Needs `admin` on `*`. Its dashboard sessions and event streams end with it.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "administration", params(("id" = uuid::Uuid, Path)),
    responses((status = 204, description = "It no longer works.")))]
async fn revoke_token(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    tokens::revoke(&app, &caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Revoke all of a subject's tokens and sessions
///
/// Needs `admin` on `*`. Someone whom the provider still knows can sign in again.
#[utoipa::path(post, path = "/v1/tokens/revoke", tag = "administration", request_body = Revocation,
    responses((status = 200, description = "None of them works any longer.", body = Revoked)))]
async fn revoke_subject(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<Revoked>> {
    caller.may_run_server()?;
    let Revocation { subject } = body.json().await?;
    Ok(Json(Revoked { revoked: tokens::revoke_subject(&app, &caller, subject.trim()).await? }))
}

/// Trade a CI job's identity for a token
///
/// Needs no other credential. 401 if no saved issuer vouches for it, and 403 if it matches no trust.
#[utoipa::path(post, path = "/v1/tokens/exchange", tag = "administration", security(()), request_body = Exchange,
    responses((status = 200, description = "A token that lasts an hour.", body = ShortLivedToken)))]
async fn exchange_token(State(app): State<App>, body: Body) -> Result<Json<ShortLivedToken>> {
    let Exchange { jwt } = body.apart().at_most(STRANGERS_BYTES).json().await?;
    Ok(Json(issuers::exchange(&app, jwt.trim()).await?.into()))
}

/// Collect the token of a login
///
/// Needs no other credential. `kvplan login` asks until a person has confirmed its code in the dashboard.
#[utoipa::path(post, path = "/v1/tokens/login", tag = "administration", security(()), request_body = Login,
    responses((status = 200, description = "The token, this once.", body = ShortLivedToken),
        (status = 202, description = "Nobody has confirmed the code yet. The body is `null`.")))]
async fn login(State(app): State<App>, body: Body) -> Result<(StatusCode, Json<Option<ShortLivedToken>>)> {
    let Login { secret } = body.apart().at_most(STRANGERS_BYTES).json().await?;
    let token = logins::collect(&app, &secret).await?;
    Ok((answers::accepted_unless(token.is_some(), StatusCode::OK), Json(token.map(Into::into))))
}

/// End the login that makes this request
///
/// 409 for a token that is not from `kvplan login`.
#[utoipa::path(post, path = "/v1/tokens/logout", tag = "administration",
    responses((status = 204, description = "It no longer works.")))]
async fn logout(State(app): State<App>, caller: Caller) -> Result<StatusCode> {
    logins::end(&app, &caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask who the token speaks for
#[utoipa::path(get, path = "/v1/whoami", tag = "administration",
    responses((status = 200, description = "The subject and its grants.", body = Identity)))]
async fn whoami(State(app): State<App>, caller: Caller) -> Json<Identity> {
    Json(Identity {
        subject: caller.subject.clone(),
        grants: caller.grants.iter().cloned().map(Into::into).collect(),
        groups: caller.groups.clone(),
        advice: app.access.advice(&caller),
    })
}
