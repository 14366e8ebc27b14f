//! The settings of single sign-on.

use super::storage::non_empty;
use crate::app::options::Provider;
use crate::clients::oidc::{Client as OidcClient, check_issuer};
use crate::domain::access::identity::ClaimNames;
use anyhow::{Result, anyhow, bail};

#[derive(clap::Args)]
#[command(next_help_heading = "Single sign-on")]
pub struct SignOnSettings {
    /// The OpenID Connect provider. Register PUBLIC_URL/sign-in/callback with it
    #[arg(long, env = "KVPLAN_OIDC_ISSUER", value_name = "URL")]
    oidc_issuer: Option<String>,
    #[arg(long, env = "KVPLAN_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,
    #[arg(long, env = "KVPLAN_OIDC_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    oidc_client_secret: Option<String>,
    /// [default: openid email profile, and groups if the provider lists it]
    #[arg(long, env = "KVPLAN_OIDC_SCOPES", value_name = "SCOPES")]
    oidc_scopes: Option<String>,
    /// The claim that names a person [default: email]
    #[arg(long, env = "KVPLAN_OIDC_SUBJECT_CLAIM", value_name = "CLAIM")]
    oidc_subject_claim: Option<String>,
    /// The claim that lists a person's groups [default: groups]
    #[arg(long, env = "KVPLAN_OIDC_GROUPS_CLAIM", value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
    /// Whom someone without a grant is told to ask [default: an admin of this server]
    #[arg(long, env = "KVPLAN_ACCESS_CONTACT", value_name = "TEXT")]
    access_contact: Option<String>,
}

impl SignOnSettings {
    pub fn provider(&self) -> Result<Option<Provider>> {
        let (issuer, id, secret) = match [&self.oidc_issuer, &self.oidc_client_id, &self.oidc_client_secret]
            .map(non_empty)
        {
            [None, None, None] => return Ok(None),
            [Some(issuer), Some(id), Some(secret)] => (issuer.to_owned(), id.to_owned(), secret.into()),
            _ => bail!("set all of KVPLAN_OIDC_ISSUER, KVPLAN_OIDC_CLIENT_ID and KVPLAN_OIDC_CLIENT_SECRET, or none"),
        };
        check_issuer(&issuer).map_err(|rule| anyhow!("KVPLAN_OIDC_ISSUER {rule}"))?;
        let claims = ClaimNames {
            subject: non_empty(&self.oidc_subject_claim).unwrap_or("email").to_owned(),
            groups: non_empty(&self.oidc_groups_claim).unwrap_or("groups").to_owned(),
        };
        let scopes = non_empty(&self.oidc_scopes).map(str::to_owned);
        Ok(Some(Provider { client: OidcClient { issuer, id, secret, scopes }, claims }))
    }

    pub fn contact(&self) -> String {
        non_empty(&self.access_contact).unwrap_or("an admin of this server").to_owned()
    }
}
