//! Callers other than the admin, and the dashboard as a browser without scripts would use it.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Api, Reply};

/// Someone who is signed in to the dashboard.
pub struct Visitor {
    /// As a browser sends it: `name=value`.
    pub cookie: String,
    server: Api,
}

impl Api {
    /// A new token, with its `id`. Each grant is a role and a glob.
    pub async fn issue(&self, subject: &str, grants: &[(&str, &str)]) -> Value {
        let grants: Vec<Value> = grants.iter().map(|(role, glob)| json!({"role": role, "workspaces": glob})).collect();
        self.post("/v1/tokens", json!({"subject": subject, "grants": grants})).await.with_status(201)
    }

    /// A client with a new token.
    pub async fn person(&self, subject: &str, grants: &[(&str, &str)]) -> Api {
        self.with_token(self.issue(subject, grants).await["token"].as_str().unwrap())
    }

    /// Posts a form without this client's token.
    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let request = self.with_token("").request(Method::POST, path);
        request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(serde_urlencoded::to_string(fields).unwrap())
    }

    pub async fn sign_in(&self, token: &str) -> Visitor {
        let reply = Reply::of(self.form("/sign-in", &[("token", token)])).await;
        assert_eq!(reply.status, 303, "{}", reply.text);
        let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        Visitor { cookie, server: self.with_token("") }
    }
}

impl Visitor {
    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.server.request(Method::GET, path).header("cookie", &self.cookie)).await
    }

    /// The HTML of a page that must open.
    pub async fn page(&self, path: &str) -> String {
        let reply = self.get(path).await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.text
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::of(self.server.form(path, fields).header("cookie", &self.cookie).header("origin", &self.server.url))
            .await
    }

    /// Posts a form that must be accepted, and returns where it leads.
    pub async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let reply = self.post(path, fields).await;
        assert_eq!(reply.status, 303, "{path} {fields:?}: {}", reply.text);
        reply.headers["location"].to_str().unwrap().to_owned()
    }

    /// Every page that links lead to from the overview, by address.
    pub async fn crawl(&self) -> std::collections::BTreeMap<String, Reply> {
        let link = regex::Regex::new(r#"<a [^>]*href="(/[^"]*)""#).unwrap();
        let (mut pages, mut pending) = (std::collections::BTreeMap::new(), vec!["/".to_owned()]);
        while let Some(address) = pending.pop() {
            // Two filters at once show nothing that one does not.
            if pages.contains_key(&address) || address.starts_with("/docs") || address.matches('&').count() > 1 {
                continue;
            }
            let reply = self.get(&address).await;
            pending.extend(link.captures_iter(&reply.text).map(|found| found[1].replace("&amp;", "&")));
            pages.insert(address, reply);
        }
        pages
    }
}
