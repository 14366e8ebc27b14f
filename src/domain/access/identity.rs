//! Who the claims of a verified token stand for: a person with groups, or a CI job.

use serde_json::{Map, Value};

use crate::domain::SYSTEM;

pub const ADMIN: &str = "admin";
/// Starts the subject of every CI job.
const JOB: &str = "ci:";
/// Starts the name of the group that holds one person's own grants.
const PERSON: &str = "user:";
const MOST_GROUPS: usize = 1000;
/// Its `email` is whatever the account's own tenant says, and it sends no `email_verified`.
const ENTRA_ID: [&str; 2] = ["https://login.microsoftonline.com/", "https://sts.windows.net/"];
pub(super) const GOOGLE: &str = "https://accounts.google.com";

pub type Claims = Map<String, Value>;

/// The claims that hold a person's subject and groups.
pub struct ClaimNames {
    pub subject: String,
    pub groups: String,
}

#[derive(Debug, PartialEq)]
pub struct Person {
    pub subject: String,
    pub groups: Vec<String>,
}

impl ClaimNames {
    pub fn are_all_in(&self, claims: &Claims) -> bool {
        let is_vouched_for = self.subject != "email" || claims.contains_key("email_verified");
        is_vouched_for && claim(claims, &self.subject).is_some() && claim(claims, &self.groups).is_some()
    }

    /// The error says why these claims sign nobody in.
    pub fn person(&self, claims: &Claims) -> Result<Person, String> {
        let Some(given) = claim(claims, &self.subject).and_then(Value::as_str) else {
            return Err(format!("the provider sent no claim {:?}, which names a person here", self.subject));
        };
        // Only ASCII, since Unicode would turn the Kelvin sign into the `k` of someone else's address.
        let is_address = self.subject == "email" || given.contains('@');
        let subject = if is_address { given.to_ascii_lowercase() } else { given.to_owned() };
        let is_email = texts(claims, "email").iter().any(|email| email.eq_ignore_ascii_case(given));
        if is_email && texts(claims, "email_verified").iter().any(|said| !said.eq_ignore_ascii_case("true")) {
            return Err(format!("the provider has not verified the address {subject:?}"));
        }
        // A private Google account can have any address that its owner once had, such as a former employer's.
        let is_from_google = texts(claims, "iss") == [GOOGLE] || self.groups == "hd";
        if is_from_google && is_email && texts(claims, "hd").is_empty() && !subject.ends_with("@gmail.com") {
            return Err(format!("{subject:?} is a private Google account, and not one of its domain's own"));
        }
        let is_from_entra =
            texts(claims, "iss").iter().any(|issuer| ENTRA_ID.iter().any(|start| issuer.starts_with(start)));
        let is_domain_verified = texts(claims, "xms_edov").iter().any(|said| said == "true" || said == "1");
        if is_from_entra && is_email && !is_domain_verified {
            return Err(format!(
                "Entra ID does not vouch for the address {subject:?}; set KVPLAN_OIDC_SUBJECT_CLAIM=oid, or have it send \
                 the optional claim xms_edov"
            ));
        }
        let lower = subject.to_ascii_lowercase();
        if lower == ADMIN || lower == SYSTEM || lower.starts_with(JOB) {
            return Err(format!("the subject {subject:?} is reserved, and no person can sign in as it"));
        }
        let mut groups = texts(claims, &self.groups);
        groups.retain(|group| !group.starts_with(PERSON));
        groups.sort_unstable();
        groups.dedup();
        if groups.len() > MOST_GROUPS {
            return Err(format!("the provider sent more than {MOST_GROUPS} groups; have it send only those in use"));
        }
        Ok(Person { subject, groups })
    }
}

pub fn job_subject(issuer: &str, claims: &Claims) -> String {
    format!("{JOB}{issuer}:{}", texts(claims, "sub").concat())
}

pub fn own_group(subject: &str) -> String {
    format!("{PERSON}{subject}")
}

/// A name with dots is also a path into objects, such as `realm_access.roles`.
fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let nested = || name.split_once('.').and_then(|(first, rest)| claim(claims.get(first)?.as_object()?, rest));
    claims.get(name).or_else(nested)
}

/// A claim's value, or each one in its list.
pub(super) fn texts(claims: &Claims, name: &str) -> Vec<String> {
    let values = claim(claims, name).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    values.unwrap_or_default().iter().filter_map(text).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn entra_id_vouches_for_an_address_only_with_xms_edov() {
        for (subject, is_verified, is_let_in) in [
            ("email", json!(true), true),
            ("email", json!(false), false),
            ("email", json!(null), false),
            ("oid", json!(null), true),
        ] {
            let names = ClaimNames { subject: subject.to_owned(), groups: "groups".to_owned() };
            let issuer = "https://login.microsoftonline.com/a-tenant/v2.0";
            let claims = json!({"iss": issuer, "oid": "7", "email": "ana@example.invalid", "xms_edov": is_verified});
            assert_eq!(names.person(claims.as_object().unwrap()).is_ok(), is_let_in, "{subject} in {claims}");
        }
    }

    #[test]
    fn google_vouches_for_a_companys_address_only_with_hd() {
        let names = ClaimNames { subject: "email".to_owned(), groups: "groups".to_owned() };
        for (issuer, email, domain, is_let_in) in [
            (GOOGLE, "ana@example.invalid", json!("example.invalid"), true),
            (GOOGLE, "ana@example.invalid", json!(null), false),
            (GOOGLE, "ana@gmail.com", json!(null), true),
            (GOOGLE, "ana@gmail.com.example.invalid", json!(null), false),
            ("https://id.example.invalid", "ana@example.invalid", json!(null), true),
        ] {
            let claims = json!({"iss": issuer, "email": email, "email_verified": true, "hd": domain});
            assert_eq!(names.person(claims.as_object().unwrap()).is_ok(), is_let_in, "{claims}");
        }
    }

    #[test]
    fn groups_are_a_list_or_one_text_and_never_someone_elses_own() {
        let groups = |name: &str, claims: Value| {
            let mut claims = claims.as_object().unwrap().clone();
            claims.insert("email".to_owned(), json!("ana@example.invalid"));
            ClaimNames { subject: "email".to_owned(), groups: name.to_owned() }.person(&claims).unwrap().groups
        };
        assert_eq!(groups("groups", json!({"groups": ["b", "a", "b", "user:bo@example.invalid"]})), ["a", "b"]);
        assert_eq!(groups("hd", json!({"hd": "example.invalid"})), ["example.invalid"]);
        assert_eq!(groups("realm_access.roles", json!({"realm_access": {"roles": ["sre"]}})), ["sre"]);
        assert_eq!(groups("https://a.invalid/groups", json!({"https://a.invalid/groups": ["sre"]})), ["sre"]);
        assert!(groups("groups", json!({})).is_empty());
    }
}
