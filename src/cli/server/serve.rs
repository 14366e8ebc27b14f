//! `kvplan serve`: puts the store, the service, the API and the workers together.

use super::identity::SignOnSettings;
use super::settings::{DefaultCluster, LimitSettings};
use super::storage::{Storage, create_secret, non_empty, read_secret};
use crate::app::App;
use crate::app::access::new_credential;
use crate::app::options::Options;
use crate::clients::consul::ClientSettings;
use crate::domain::Secret;
use crate::features::operations::restores;
use crate::features::{self, api};
use crate::http::limits::HttpLimits;
use crate::http::tls::Tls;
use crate::http::{layers, listener};
use crate::jobs::runner;
use crate::store::Store;
use anyhow::{Result, anyhow, bail, ensure};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const SECONDS_BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

#[derive(clap::Args)]
pub struct Serve {
    /// The address to listen on. On any but loopback, set a certificate or put a TLS proxy in front
    #[arg(long, env = "KVPLAN_LISTEN", default_value = "127.0.0.1:8700", value_name = "ADDRESS")]
    listen: String,
    /// The server's certificate and its chain, in PEM. It is read again when it changes
    #[arg(long, env = "KVPLAN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<String>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "KVPLAN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<String>,
    /// For links, and for the way back from single sign-on [default: from the listen address]
    #[arg(long, env = "KVPLAN_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    #[command(flatten)]
    pub(super) storage: Storage,
    /// The token of the subject `admin`. Required with Postgres [default: generated into the data directory]
    #[arg(long, env = "KVPLAN_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    admin_token: Option<String>,
    /// How long a job waits for a server that has vanished, before another takes it over
    #[arg(long, env = "KVPLAN_LEASE_SECONDS", default_value_t = 15, value_parser = 1..=3600, value_name = "N")]
    lease_seconds: i64,
    /// How often every watched workspace is compared with Consul, whatever its index says
    #[arg(long, env = "KVPLAN_DRIFT_SECONDS", default_value_t = 30, value_parser = 1..=86_400, value_name = "N")]
    drift_seconds: i64,
    /// How long a plan that was never applied is kept. The default is 30 days
    #[arg(long, env = "KVPLAN_PLAN_RETENTION_SECONDS", default_value_t = 30 * 86_400, value_parser = 1.., value_name = "N")]
    plan_retention_seconds: i64,
    /// How long applied plans and the keys' history are kept. The default is for ever
    #[arg(long, env = "KVPLAN_HISTORY_RETENTION_SECONDS", value_parser = 1.., value_name = "N")]
    history_retention_seconds: Option<i64>,
    /// Which log lines to write: a level, or a filter such as `warn,kvplan=debug`
    #[arg(long, env = "KVPLAN_LOG", default_value = "info,sqlx=warn", value_name = "FILTER")]
    log: String,
    /// [default: text on a terminal, else json]
    #[arg(long, env = "KVPLAN_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    #[command(flatten)]
    sign_on: SignOnSettings,
    #[command(flatten)]
    cluster: DefaultCluster,
    #[command(flatten)]
    limits: LimitSettings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// A server that has its port and its database, and does not answer yet.
pub struct Server {
    pub app: App,
    store: Store,
    listener: TcpListener,
    tls: Option<Tls>,
    metrics: PrometheusHandle,
    limits: HttpLimits,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let stop = stop_requested()?;
        self.start().await?.run(stop).await
    }

    pub async fn start(self) -> Result<Server> {
        self.start_logging()?;
        // Past a limit on the size of files, a write then fails as on a full disk, and does not kill the process.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        let metrics = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
        let tls = self.tls().await?;
        let default_cluster = self.cluster.client()?;
        let store = self.open_store().await?;
        let listener = TcpListener::bind(&self.listen)
            .await
            .map_err(|error| anyhow!("cannot listen on {}: {error}", self.listen))?;
        let app = self.app(store.clone(), default_cluster, listener.local_addr()?).await?;
        restores::notice(&app).await?;
        tracing::info!(address = %listener.local_addr()?, url = app.links.root(), version = env!("CARGO_PKG_VERSION"), "listening");
        Ok(Server { app, store, listener, tls, metrics, limits: self.limits.http() })
    }

    /// The service of a server that is not started.
    pub(super) async fn open_idle(&self) -> Result<(App, Store)> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        let address = address.ok_or_else(|| anyhow!("KVPLAN_LISTEN is not an address: {}", self.listen))?;
        let default_cluster = self.cluster.client()?;
        let store = self.open_store().await?;
        Ok((self.app(store.clone(), default_cluster, address).await?, store))
    }

    async fn tls(&self) -> Result<Option<Tls>> {
        match (non_empty(&self.tls_cert), non_empty(&self.tls_key)) {
            (Some(chain), Some(key)) => {
                Tls::watch(chain.into(), key.into()).await.map(Some).map_err(anyhow::Error::msg)
            }
            (None, None) => Ok(None),
            _ => bail!("set both KVPLAN_TLS_CERT and KVPLAN_TLS_KEY, or neither"),
        }
    }

    async fn open_store(&self) -> Result<Store> {
        if self.storage.is_shared()? && non_empty(&self.admin_token).is_none() {
            bail!("KVPLAN_ADMIN_TOKEN is required with Postgres, so that every server has the same");
        }
        self.storage.open(seconds(self.lease_seconds)).await
    }

    async fn app(&self, store: Store, default_cluster: ClientSettings, address: SocketAddr) -> Result<App> {
        let options = Options {
            admin_token: self.admin_token()?,
            provider: self.sign_on.provider()?,
            access_contact: self.sign_on.contact(),
            public_url: self.public_url(address)?,
            data_directory: std::path::absolute(&self.storage.data_dir)?,
            default_cluster,
            fence_prefix: self.cluster.fence_prefix.clone(),
            transaction: self.cluster.transaction(),
            limits: self.limits.limits(),
            max_queued_plans: self.limits.max_queued_plans,
            max_streams: self.limits.streams(),
            plan_retention: seconds(self.plan_retention_seconds),
            history_retention: self.history_retention_seconds.map(seconds),
            drift_interval: seconds(self.drift_seconds),
        };
        let app = App::new(store, options)?;
        features::prepare(&app).await?;
        Ok(app)
    }

    fn start_logging(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log).map_err(|error| anyhow!("KVPLAN_LOG: {error}"))?;
        let on_terminal = std::io::stderr().is_terminal();
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
        // It would report a failed write on the same standard error, and panic when that fails too.
        let logger = logger.log_internal_errors(false);
        match self.log_format.unwrap_or(if on_terminal { LogFormat::Text } else { LogFormat::Json }) {
            LogFormat::Text => logger.with_ansi(on_terminal && std::env::var_os("NO_COLOR").is_none()).init(),
            LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        }
        Ok(())
    }

    fn admin_token(&self) -> Result<Secret> {
        let token = match non_empty(&self.admin_token) {
            Some(token) => token.to_owned(),
            None => {
                let file = self.storage.data_dir.join("admin-token");
                create_secret(&file, &new_credential("kvp"))?;
                tracing::info!(file = %file.display(), "the admin token is in this file");
                read_secret(&file)?
            }
        };
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the admin token must be ASCII, without spaces"
        );
        if token.len() < 16 {
            tracing::warn!("the admin token is short enough to be guessed");
        }
        Ok(Secret::new(token))
    }

    fn public_url(&self, address: SocketAddr) -> Result<String> {
        let scheme = if non_empty(&self.tls_cert).is_some() { "https" } else { "http" };
        Ok(match non_empty(&self.public_url) {
            Some(url) => {
                let is_valid = reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
                ensure!(is_valid, "KVPLAN_PUBLIC_URL must be an http or https URL");
                url.trim_end_matches('/').to_owned()
            }
            None if address.ip().is_unspecified() => format!("{scheme}://localhost:{}", address.port()),
            None => format!("{scheme}://{address}"),
        })
    }
}

impl Server {
    /// Answers and works until `stop`, then lets what is in progress end or hands it back.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { app, store, listener, tls, metrics, limits } = self;
        // A server without repositories needs no git, so this does not stop it. Each fetch fails for the same cause.
        if let Err(error) = crate::clients::git::check_version().await {
            tracing::warn!(%error, "no repository can be fetched");
        }
        let stopping = app.stopping.clone();
        let router = features::pages::beside(api::router(app.clone(), metrics.clone()), app.clone());
        let router = layers::with_layers(router, limits);
        let http = tokio::spawn(listener::serve(listener, tls, router, limits, stopping.clone()));
        tokio::spawn(stopping.clone().run_until_cancelled_owned(app.readers.clone().keep_fresh()));
        let workers = tokio::spawn(async move {
            let _stop_with_the_workers = app.stopping.clone().drop_guard();
            runner::work(&app, features::jobs()).await
        });
        let drain_histograms = async {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                metrics.run_upkeep();
            }
        };
        tokio::select! {
            () = stop => tracing::info!("shutting down"),
            () = stopping.cancelled() => {}
            () = drain_histograms => {}
        }
        stopping.cancel();
        let worked = workers.await?;
        http.await?;
        let _ = tokio::time::timeout(Duration::from_secs(2), store.close()).await;
        Ok(worked?)
    }
}

/// Completes on Ctrl-C or SIGTERM, from the moment that this is called.
pub fn stop_requested() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.unsigned_abs())
}
