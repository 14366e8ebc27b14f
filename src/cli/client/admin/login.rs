//! Signing a terminal in through a browser, which may be on another machine.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Method, StatusCode};

use crate::app::access::new_credential;
use crate::cli::client::credentials::{Credential, LoginFile};
use crate::cli::client::failure::Failure;
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::terminal;
use crate::features::sign_on::logins::login_code;
use crate::features::tokens;
use crate::features::tokens::json::{Identity, ShortLivedToken};

const PATIENCE: Duration = Duration::from_mins(10);
const ASKED_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Login {
    /// Only print the address, to open on any machine
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Logout {
    #[command(flatten)]
    options: Options,
}

impl Login {
    pub async fn run(self) -> Result<()> {
        let stranger = self.options.connect_as(None)?;
        let login = tokens::json::Login { secret: new_credential("kvc") };
        let file = LoginFile::of(stranger.address())?;
        let code = login_code(&login.secret);
        // Before anyone is sent to a browser, this shows whether the server is there.
        collect(&stranger, &login).await?;
        let page = format!("{}/login?code={code}", stranger.address());
        terminal::note(&format!("Open {page}"));
        terminal::note(&format!("in a browser on any machine, and confirm the code {code}."));
        if !self.no_browser && terminal::can_ask() {
            let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
            // Where there is no browser, the printed address does.
            let _ = Command::new(opener)
                .arg(&page)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
        }
        let confirmed = tokio::time::timeout(PATIENCE, confirmation(&stranger, &login)).await;
        let token = confirmed.map_err(|_| anyhow!("nobody confirmed the code in time; run `kvplan login` again"))??;
        file.write(&token)?;

        let remote = self.options.connect_as(Some(Credential::Login(token.token)))?;
        let me = remote.request(Method::GET, &["whoami"]).answer::<Identity>().await?;
        me.value.advice.iter().for_each(|advice| terminal::note(advice));
        if matches!(self.options.credential(), Ok(Credential::Given(_))) {
            terminal::note("KVPLAN_TOKEN is set, and commands use it until you unset it.");
        }
        remote.print(&me, |me| format!("Signed in as {} until {}.", me.subject, terminal::time(token.expires_at)))
    }
}

impl Logout {
    /// The file goes only once the session has ended, so that a logout which fails can be tried again.
    pub async fn run(self) -> Result<()> {
        let file = LoginFile::of(self.options.connect_as(None)?.address())?;
        let Some(login) = file.read() else {
            terminal::note("You are not signed in.");
            return Ok(());
        };
        let remote = self.options.connect_as(Some(Credential::Login(login.token)))?;
        if let Err(error) = remote.request(Method::POST, &["tokens", "logout"]).done().await
            && !matches!(error.downcast_ref(), Some(Failure::Refused { status: StatusCode::UNAUTHORIZED, .. }))
        {
            return Err(error);
        }
        file.remove()?;
        terminal::note("Signed out.");
        Ok(())
    }
}

async fn confirmation(remote: &Remote, login: &tokens::json::Login) -> Result<ShortLivedToken> {
    loop {
        tokio::time::sleep(ASKED_EVERY).await;
        match collect(remote, login).await {
            Ok(Some(token)) => return Ok(token),
            Err(error) if !error.downcast_ref().is_some_and(Failure::is_passing) => return Err(error),
            _ => {}
        }
    }
}

async fn collect(remote: &Remote, login: &tokens::json::Login) -> Result<Option<ShortLivedToken>> {
    Ok(remote.request(Method::POST, &["tokens", "login"]).json(login).answer().await?.value)
}
