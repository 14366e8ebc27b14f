//! A headless Chromium. Pages renew their parts at any moment, so each step looks again until it succeeds.

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

use crate::support::{Port, Process, eventually, http_client, program};

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    pub client: Client,
    site: String,
    port: Port,
    _driver: Process,
}

impl Browser {
    pub async fn start(site: &str) -> Self {
        let (mut driver, port) = (Process::new("chromedriver"), Port::claim());
        let mut command = driver.command(program("chromedriver"));
        // Chromium is killed at the end, and what it leaves behind must go with the folder.
        command.env("TMPDIR", driver.folder());
        driver.spawn(command.arg(format!("--port={}", port.number)));
        let url = format!("http://{}", port.address());
        driver.until(async || http_client().get(format!("{url}/status")).send().await.is_ok()).await;

        let mut flags = Vec::from(FLAGS.map(str::to_owned));
        flags.push(format!("--user-data-dir={}", driver.folder().join("profile").display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let capabilities = json!({
            "goog:chromeOptions": {"binary": program("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder.capabilities(capabilities.as_object().unwrap().clone()).connect(&url).await.unwrap();
        client.set_window_size(1280, 900).await.unwrap();
        Self { client, site: site.to_owned(), port, _driver: driver }
    }

    /// A session of its own, on this page.
    pub async fn signed_in(site: &str, token: &str, path: &str) -> Self {
        let browser = Self::start(site).await;
        browser.open(path).await;
        browser.sign_in(token).await;
        browser.ready().await;
        browser
    }

    pub async fn open(&self, path: &str) {
        self.client.goto(&format!("{}{path}", self.site)).await.unwrap();
        self.ready().await;
    }

    /// Waits until the page's scripts have started.
    pub async fn ready(&self) {
        self.until("'ready' in document.body.dataset || !document.querySelector('.brand')").await;
    }

    /// Clicks something that leads to another page, and waits for that page.
    pub async fn follow(&self, selector: &str) {
        self.leave(self.click(selector)).await;
    }

    /// Clicks a button that asks first, and agrees. Returns the question.
    pub async fn confirm(&self, selector: &str) -> String {
        let mut question = String::new();
        self.leave(async {
            self.click(selector).await;
            question = eventually("a question", async || self.client.get_alert_text().await.ok()).await;
            self.client.accept_alert().await.unwrap();
        })
        .await;
        question
    }

    pub async fn leave(&self, steps: impl Future<Output = ()>) {
        self.ready().await;
        self.evaluate("window.isOldPage = true").await;
        steps.await;
        self.until("!window.isOldPage").await;
        self.ready().await;
    }

    /// Two clicks on one spot, whatever is there at the second.
    pub async fn double_click(&self, selector: &str, pause: std::time::Duration) {
        let element = self.client.find(Locator::Css(selector)).await.unwrap();
        let button = MOUSE_BUTTON_LEFT;
        let steps = [
            PointerAction::MoveToElement { element, duration: None, x: 0.0, y: 0.0 },
            PointerAction::Down { button },
            PointerAction::Up { button },
            PointerAction::Pause { duration: pause },
            PointerAction::Down { button },
            PointerAction::Up { button },
        ];
        let mouse = steps.into_iter().fold(MouseActions::new("mouse".to_owned()), MouseActions::then);
        self.client.perform_actions(mouse).await.unwrap();
    }

    pub async fn value(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({}).value", json!(selector))).await.as_str().unwrap().to_owned()
    }

    /// Edits the text of a field, as typing would.
    pub async fn replace(&self, selector: &str, old: &str, new: &str) {
        let text = self.value(selector).await;
        assert!(text.contains(old), "{selector} holds {text}");
        self.fill(selector, &text.replace(old, new)).await;
    }

    /// Puts a whole text into a field at once, as pasting does.
    pub async fn paste(&self, selector: &str, text: &str) {
        let script = "const field = document.querySelector(arguments[0]); field.value = arguments[1]; \
                      field.dispatchEvent(new Event('input', {bubbles: true}))";
        self.client.execute(script, vec![json!(selector), json!(text)]).await.unwrap();
    }

    /// All that the elements show.
    pub async fn text(&self, selector: &str) -> String {
        let parts =
            format!("[...document.querySelectorAll({})].map((part) => part.innerText).join('\\n')", json!(selector));
        self.evaluate(&parts).await.as_str().unwrap().to_owned()
    }

    pub async fn path(&self) -> String {
        self.client.current_url().await.unwrap().path().to_owned()
    }

    /// From the sign-in page.
    pub async fn sign_in(&self, token: &str) {
        self.fill("#token", token).await;
        self.click("main button").await;
        self.sees(".account", "Sign out").await;
    }

    /// Signs out, and opens a link as someone else.
    pub async fn hand_over(&self, token: &str, path: &str) {
        self.click(".account button").await;
        self.sees("h1", "Sign in").await;
        self.open(path).await;
        self.sign_in(token).await;
        assert_eq!(self.path().await, path);
    }

    pub async fn click(&self, selector: &str) {
        let click = async || {
            let element = self.client.find(Locator::Css(selector)).await.ok()?;
            // The driver does not scroll to what is in the window already, even if the editor's buttons cover it.
            self.client.execute("arguments[0].scrollIntoView({block: 'center'})", vec![json!(element)]).await.ok()?;
            element.click().await.ok()
        };
        eventually(&format!("{selector} to take a click"), click).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        let fill = async || {
            let field = self.client.find(Locator::Css(selector)).await.ok()?;
            field.clear().await.ok()?;
            field.send_keys(text).await.ok()
        };
        eventually(&format!("{selector} to take text"), fill).await;
    }

    /// Waits until an element shows this text.
    pub async fn sees(&self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.until(&format!(
            "[...document.querySelectorAll({selector})].some((part) => part.innerText.includes({text}))"
        ))
        .await;
    }

    /// Waits until a JavaScript expression is true.
    pub async fn until(&self, condition: &str) {
        let script = format!("return {condition}");
        eventually(condition, async || self.client.execute(&script, vec![]).await.ok().filter(|is| *is == true)).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), vec![]).await.unwrap()
    }

    /// Runs `steps`, and fails if the page is loaded anew meanwhile.
    pub async fn without_a_reload(&self, steps: impl Future<Output = ()>) {
        self.evaluate("window.isSamePage = true").await;
        steps.await;
        assert_eq!(self.evaluate("window.isSamePage").await, true, "the page was reloaded");
    }

    /// The errors and warnings in the console since the last call.
    pub async fn console(&self) -> Vec<Value> {
        let session = self.client.session_id().await.unwrap().unwrap();
        let request = http_client().post(format!("http://{}/session/{session}/se/log", self.port.address()));
        let log: Value = request.json(&json!({"type": "browser"})).send().await.unwrap().json().await.unwrap();
        log["value"].as_array().expect("chromedriver gives the log").clone()
    }

    pub async fn assert_quiet_console(&self) {
        assert_eq!(self.console().await, Vec::<Value>::new());
        // Proves that an error would have been seen.
        self.evaluate("console.error('probe')").await;
        assert_eq!(self.console().await.len(), 1);
    }
}
