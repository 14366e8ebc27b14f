//! Two tabs edit one configuration, and nobody's change is lost unless the other was shown it.
//!
//! Every value that is typed is new, so a stored value tells who typed it. `EDITOR_SEED` gives other sequences.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::{Value, json};

use super::browser::Browser;
use super::{CONFIGURATION, file, start};
use crate::support::{ADMIN_TOKEN, Consul, Server};

const STEPS: usize = 70;
const PLAIN: [&str; 3] = ["a", "b", "c"];
const SECRET: [&str; 2] = ["pw_a", "pw_b"];

/// The value of each key under `web/`.
type Values = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Format {
    Json,
    /// Three files. Two of them hold a secret.
    Terraform,
}

struct Tab {
    browser: Browser,
    format: Format,
    /// What its user has typed and not saved.
    typed: Values,
    /// The stored values that its user has known of: from the page that they began on, or from a refusal.
    known: BTreeSet<String>,
}

impl Format {
    fn first_version(self) -> Value {
        let variable =
            |name: &str| format!("variable \"{name}\" {{\n  sensitive = true\n  default = \"first-{name}\"\n}}\n");
        let keys = |name: &str, secret: &str| {
            let key =
                |name: &str, value: &str| format!("  key {{\n    path = \"web/{name}\"\n    value = {value}\n  }}\n");
            let secret = if secret.is_empty() { String::new() } else { key(secret, &format!("var.{secret}")) };
            let plain = key(name, &format!("local.{name}"));
            format!(
                "locals {{ {name} = \"first-{name}\" }}\nresource \"consul_keys\" \"{name}\" {{\n{plain}{secret}}}\n"
            )
        };
        let secret = |name: &str| json!({"value": format!("first-{name}"), "sensitive": true});
        match self {
            Self::Json => super::web(json!({
                "a": "first-a", "b": "first-b", "c": "first-c", "pw_a": secret("pw_a"), "pw_b": secret("pw_b"),
            })),
            Self::Terraform => json!({"format": "terraform", "files": {
                "a.tf": variable("pw_a") + &keys("a", "pw_a"),
                "b.tf": variable("pw_b") + &keys("b", "pw_b"),
                "c.tf": keys("c", ""),
            }}),
        }
    }

    fn field_of(self, key: &str) -> String {
        match self {
            Self::Json => "#config".to_owned(),
            Self::Terraform => format!("#{}", file(&format!("{}.tf", key.trim_start_matches("pw_")))),
        }
    }

    fn with_value(self, text: &str, key: &str, value: &str) -> String {
        let (place, new) = match (self, SECRET.contains(&key)) {
            (Self::Json, false) => (format!(r#""{key}": "[^"]*""#), format!(r#""{key}": "{value}""#)),
            (Self::Json, true) => {
                (format!(r#""{key}": \{{[^}}]*\}}"#), format!(r#""{key}": {{"sensitive": true, "value": "{value}"}}"#))
            }
            (Self::Terraform, false) => (format!(r#"\{{ {key} = "[^"]*""#), format!(r#"{{ {key} = "{value}""#)),
            (Self::Terraform, true) => ("default = .*".to_owned(), format!("default = \"{value}\"")),
        };
        let place = Regex::new(&place).unwrap();
        assert!(place.is_match(text), "{key} is not in {text}");
        place.replace(text, new).into_owned()
    }
}

impl Tab {
    async fn open(server: &Server, format: Format, stored: &Values) -> Self {
        let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, CONFIGURATION).await;
        Self { browser, format, typed: Values::new(), known: stored.values().cloned().collect() }
    }

    async fn edit(&mut self, key: &str, value: &str) {
        let field = self.format.field_of(key);
        let mut text = self.format.with_value(&self.browser.value(&field).await, key, value);
        // A new line moves every mark below it.
        if self.format == Format::Terraform {
            text.insert_str(0, "# edited\n");
        }
        self.browser.paste(&field, &text).await;
        self.typed.insert(key.to_owned(), value.to_owned());
    }

    /// Returns whether it was saved. If not, the user reads what the refusal shows.
    async fn save(&mut self, stored: &Values) -> bool {
        self.browser.follow("#do-save").await;
        if self.browser.text("#saved").await.contains("Saved") {
            return true;
        }
        let refusal = self.browser.text("#refusal").await;
        assert!(refusal.contains("while you were editing"), "{refusal}");
        self.read_theirs(stored).await;
        false
    }

    async fn read_theirs(&mut self, stored: &Values) {
        let added = self.browser.text("#theirs .added").await;
        let named = self.browser.text("#theirs header").await;
        for (key, value) in stored {
            let name = match self.format {
                Format::Json => format!("web/{key}"),
                Format::Terraform => format!(") in {}.tf", key.trim_start_matches("pw_")),
            };
            if added.contains(&format!("\"{value}\"")) || (SECRET.contains(&&**key) && named.contains(&name)) {
                self.known.insert(value.clone());
            }
        }
    }

    /// Opens the editor anew, from another page or from itself. A draft comes back.
    async fn come_back(&mut self, by: &str, stored: &Values) {
        self.browser.follow("a[href$='/plans']").await;
        match by {
            "link" => self.browser.follow("a[href$='/configuration']").await,
            _ => {
                self.browser.open(CONFIGURATION).await;
                self.browser.leave(async { self.browser.client.refresh().await.unwrap() }).await;
            }
        }
        let has_draft = self.browser.text("#drafts").await.contains("is back");
        assert!(has_draft || self.typed.is_empty(), "the draft is gone");
        if !has_draft {
            self.known.extend(stored.values().cloned());
        }
    }
}

/// Secrets cannot be read back, so it applies the configuration and asks Consul.
async fn stored_values(server: &Server, consul: &Consul) -> Values {
    let plan = server.plan("web", json!({})).await;
    if plan["status"] != "no_changes" {
        assert_eq!(server.apply(&plan).await["status"], "applied");
    }
    let keys = consul.keys().await;
    let value = |key: &str| keys[format!("web/{key}")].as_str().unwrap().to_owned();
    PLAIN.into_iter().chain(SECRET).map(|key| (key.to_owned(), value(key))).collect()
}

async fn play(format: Format) {
    let seed = std::env::var("EDITOR_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (consul, server) = start().await;
    server.put("/v1/workspaces/web/config", format.first_version()).await.ok();
    let mut stored = stored_values(&server, &consul).await;
    let mut tabs: [Tab; 2] =
        tokio::join!(Tab::open(&server, format, &stored), Tab::open(&server, format, &stored)).into();
    let mut refusals = 0;
    for step in 0..STEPS {
        let number = random.usize(..2);
        let tab = &mut tabs[number];
        let action = random.choice(["edit", "edit", "edit", "save", "save", "save", "link", "reload"]).unwrap();
        let key = random.choice([&PLAIN[..], &SECRET].concat()).unwrap();
        println!("{format:?}, seed {seed}, step {step}: tab {number} does {action} ({key})");
        match action {
            "edit" => tab.edit(key, &format!("typed-{step}-x")).await,
            "save" if tab.save(&stored).await => {
                let saved = stored_values(&server, &consul).await;
                for (key, new) in &saved {
                    let old = &stored[key];
                    assert!(new == old || tab.known.contains(old), "{key}: {old} was replaced unseen");
                    match tab.typed.get(key) {
                        Some(typed) => assert_eq!(new, typed, "{key}: what was typed is not saved"),
                        None if SECRET.contains(&&**key) => assert_eq!(new, old, "{key}: an old secret is back"),
                        None => {
                            let is_edited = tab.typed.keys().any(|it| format.field_of(it) == format.field_of(key));
                            assert!(new == old || is_edited, "{key}: a file that was not edited has changed");
                        }
                    }
                }
                stored = saved;
                tab.typed.clear();
                tab.known = stored.values().cloned().collect();
            }
            "save" => refusals += 1,
            by => tab.come_back(by, &stored).await,
        }
    }
    assert!(refusals > 0, "the tabs never met");
}

#[tokio::test]
async fn no_change_to_json_is_lost_unseen() {
    play(Format::Json).await;
}

#[tokio::test]
async fn no_change_to_terraform_is_lost_unseen() {
    play(Format::Terraform).await;
}

#[tokio::test]
async fn a_rotated_secret_stays_when_the_other_tab_copies_the_diff() {
    let (consul, server) = start().await;
    for format in [Format::Json, Format::Terraform] {
        server.put("/v1/workspaces/web/config", format.first_version()).await.ok();
        let stored = stored_values(&server, &consul).await;
        let (mut ana, mut bea) = tokio::join!(Tab::open(&server, format, &stored), Tab::open(&server, format, &stored));
        bea.edit("a", "bea's").await;
        ana.edit("pw_a", "rotated").await;
        ana.edit("b", "ana's").await;
        assert!(ana.save(&stored).await);
        assert!(!bea.save(&stored).await);
        bea.browser.sees("#theirs", "has changed, and is not shown").await;
        assert!(!bea.browser.client.source().await.unwrap().contains("rotated"));
        bea.edit("b", "ana's").await;
        assert!(bea.save(&stored).await);
        let saved = stored_values(&server, &consul).await;
        assert_eq!([&saved["a"], &saved["b"], &saved["pw_a"]], ["bea's", "ana's", "rotated"]);
    }
}

#[tokio::test]
async fn a_restored_draft_has_its_uploads_and_replaces_no_file_that_it_left_alone() {
    let (_consul, server) = start().await;
    let upload = async |b: &str| {
        let config = json!({"format": "tree", "prefix": "web/", "files": {"a": "\none", "b": b}});
        server.put("/v1/workspaces/web/config", config).await.ok()
    };
    upload("first").await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, CONFIGURATION).await;
    let folder = tempfile::tempdir().unwrap();
    let windows = folder.path().join("windows.ini");
    std::fs::write(&windows, "x=1\r\n").unwrap();
    browser.click("#more-files summary").await;
    browser.fill("#upload", windows.to_str().unwrap()).await;
    browser.follow("#do-add").await;
    browser.follow("a[href$='/plans']").await;
    upload("second").await;
    browser.follow("#drafts a").await;
    browser.sees(".file", "windows.ini").await;
    upload("third").await;
    browser.follow("#do-save").await;
    browser.sees("#theirs .added", "third").await;
    browser.follow("#do-save").await;
    let files = json!({"a": "\none", "b": "third", "windows.ini": "x=1\r\n"});
    assert_eq!(server.get("/v1/workspaces/web/config").await.ok()["files"], files);
}

#[tokio::test]
async fn a_secret_that_the_newest_version_lacks_must_be_typed() {
    let (consul, server) = start().await;
    let mut config = Format::Terraform.first_version();
    server.put("/v1/workspaces/web/config", config.clone()).await.ok();
    let stored = stored_values(&server, &consul).await;
    let mut tab = Tab::open(&server, Format::Terraform, &stored).await;
    tab.edit("a", "mine").await;
    let renamed =
        config["files"]["a.tf"].as_str().unwrap().replace("first-pw_a", "rotated").replace("\"pw_a\"", "\"new\"");
    config["files"]["a.tf"] = json!(renamed.replace("var.pw_a", "var.new"));
    server.put("/v1/workspaces/web/config", config).await.ok();

    assert!(!tab.save(&stored).await);
    tab.browser.sees(".caution", "Type a value over that mark").await;
    tab.browser.follow("#do-save").await;
    tab.browser.sees("#refusal", "Error").await;
    assert_eq!(stored_values(&server, &consul).await["pw_a"], "rotated");
    tab.edit("pw_a", "typed again").await;
    assert!(tab.save(&stored).await);
    assert_eq!(stored_values(&server, &consul).await["pw_a"], "typed again");
}
