//! A real Gitea, with one user.

use reqwest::Method;
use serde_json::{Value, json};

use super::Repository;
use super::process::{Port, Process, http_client, program, run};

const USER: &str = "tester";

pub struct Gitea {
    pub process: Process,
    /// The user's access token, with every scope.
    pub token: String,
    port: Port,
}

impl Gitea {
    pub async fn start() -> Self {
        let (mut process, port) = (Process::unprivileged("Gitea"), Port::claim());
        let (folder, number) = (process.folder().display(), port.number);
        let user = run(process.command("id").arg("-un"));
        let settings = format!(
            "RUN_USER = {user}\nWORK_PATH = {folder}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {number}\nROOT_URL = http://127.0.0.1:{number}/\n\
             DISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nPATH = {folder}/gitea.db\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 30000\n\
             [security]\nINSTALL_LOCK = true\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n\
             [cron.update_checker]\nENABLED = false\n\
             [actions]\nENABLED = false\n\
             [log]\nLEVEL = warn\n"
        );
        process.write("app.ini", settings);
        let gitea = |arguments: &[&str]| {
            let mut command = process.command(program("gitea"));
            command.env("USER", &user).arg("--config").arg(process.folder().join("app.ini")).args(arguments);
            command
        };
        run(&mut gitea(&["migrate"]));
        let account = ["--username", USER, "--email", "tester@example.invalid", "--random-password", "--admin"];
        let created =
            run(gitea(&["admin", "user", "create", "--must-change-password=false", "--access-token"]).args(account));
        let is_token = |word: &&str| word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let token = created.split_whitespace().find(is_token).expect("Gitea prints the token").to_owned();

        let mut web = gitea(&["web"]);
        process.spawn(&mut web);
        let (http, version) = (http_client(), format!("http://{}/api/v1/version", port.address()));
        process.until(async || http.get(&version).send().await.is_ok_and(|reply| reply.status() == 200)).await;
        Self { process, token, port }
    }

    /// Makes a private repository, and a working copy whose `origin` it is.
    pub async fn create_repository(&self, name: &str) -> Repository {
        self.call(Method::POST, "user/repos", json!({"name": name, "private": true, "default_branch": "main"})).await;
        let repository = Repository::init();
        let url = self.clone_url(name).replacen("://", &format!("://{USER}:{}@", self.token), 1);
        repository.git(&["remote", "add", "origin", &url]);
        repository
    }

    pub fn clone_url(&self, name: &str) -> String {
        format!("http://{}/{USER}/{name}.git", self.port.address())
    }

    /// `content_type` is `json` or `form`.
    pub async fn add_webhook(&self, name: &str, url: &str, secret: &str, content_type: &str) {
        let config = json!({"url": url, "secret": secret, "content_type": content_type});
        let hook =
            json!({"type": "gitea", "active": true, "events": ["push", "delete", "pull_request"], "config": config});
        self.call_repository(Method::POST, name, "hooks", hook).await;
    }

    /// Opens a pull request from `branch` into `main`, and returns its number.
    pub async fn open_pull_request(&self, name: &str, branch: &str) -> u64 {
        // Gitea learns of a pushed branch a moment after the push has ended.
        let route = format!("repos/{USER}/{name}/branches/{branch}");
        let is_known = async || self.request(Method::GET, &route).send().await.unwrap().error_for_status().ok();
        super::eventually("Gitea to know the branch", is_known).await;
        let request = json!({"title": branch, "head": branch, "base": "main"});
        self.call_repository(Method::POST, name, "pulls", request).await["number"].as_u64().unwrap()
    }

    /// Calls a route under the repository's own, such as `issues/1/comments`.
    pub async fn call_repository(&self, method: Method, name: &str, route: &str, body: Value) -> Value {
        self.call(method, &format!("repos/{USER}/{name}/{route}"), body).await
    }

    /// Calls a route under `/api/v1/`, which must succeed. A null body is not sent.
    pub async fn call(&self, method: Method, route: &str, body: Value) -> Value {
        let request = self.request(method, route);
        let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "Gitea answered {status} to {route}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn request(&self, method: Method, route: &str) -> reqwest::RequestBuilder {
        http_client().request(method, format!("http://{}/api/v1/{route}", self.port.address())).bearer_auth(&self.token)
    }
}
