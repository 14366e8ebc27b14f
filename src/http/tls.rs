//! The server's certificate, which is read again when its files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const LOOKED_AT_EVERY: Duration = Duration::from_secs(1);

pub struct Tls(watch::Receiver<TlsAcceptor>);

#[derive(PartialEq)]
struct Pair {
    chain: String,
    key: String,
}

impl Tls {
    /// A later pair that cannot be used, such as one that is half written, leaves the last good one in place.
    pub async fn watch(chain: PathBuf, key: PathBuf) -> Result<Self, String> {
        let mut seen = Pair::read(&chain, &key).await;
        let (current, receiver) = watch::channel(Pair::acceptor(&seen)?);
        tokio::spawn(async move {
            while !current.is_closed() {
                tokio::time::sleep(LOOKED_AT_EVERY).await;
                let now = Pair::read(&chain, &key).await;
                if now != seen {
                    match Pair::acceptor(&now).map(|renewed| current.send_replace(renewed)) {
                        Ok(_) => tracing::info!("took up a new certificate"),
                        Err(error) => tracing::warn!(error, "keeping the old certificate"),
                    }
                    seen = now;
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.borrow().clone()
    }
}

impl Pair {
    async fn read(chain: &Path, key: &Path) -> Result<Self, String> {
        Ok(Self { chain: text("KVPLAN_TLS_CERT", chain).await?, key: text("KVPLAN_TLS_KEY", key).await? })
    }

    fn acceptor(read: &Result<Self, String>) -> Result<TlsAcceptor, String> {
        let pair = read.as_ref()?;
        let chain = CertificateDer::pem_slice_iter(pair.chain.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
        let chain = chain.filter(|chain| !chain.is_empty()).ok_or("KVPLAN_TLS_CERT holds no certificate in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())
            .map_err(|_| "KVPLAN_TLS_KEY holds no private key in PEM without a password")?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(|error| format!("KVPLAN_TLS_CERT and KVPLAN_TLS_KEY are not a pair: {error}"))?;
        Ok(Arc::new(config).into())
    }
}

async fn text(setting: &str, path: &Path) -> Result<String, String> {
    let bytes = tokio::fs::read(path).await;
    let bytes = bytes.map_err(|error| format!("{setting}: cannot read {}: {error}", path.display()))?;
    Ok(crate::model::decode_text(&bytes).unwrap_or_default().to_string())
}
