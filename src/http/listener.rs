//! The accept loop. It is our own because axum's has no time-outs for clients that stall.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::limits::HttpLimits;
use super::tls::Tls;

/// How long requests in progress get to finish once the server is stopping.
const GRACE: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(5);

pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
    limits: HttpLimits,
    stopping: CancellationToken,
) {
    let connections = TaskTracker::new();
    let lingering = Arc::new(Semaphore::new(limits.lingering));
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                let router = router.clone();
                let lingering = lingering.clone();
                let stopping = stopping.clone();
                let acceptor = tls.as_ref().map(Tls::acceptor);
                connections.spawn(async move {
                    let Some(acceptor) = acceptor else {
                        return converse(stream, router, limits, lingering, stopping).await;
                    };
                    let handshake = timeout(limits.client_timeout, acceptor.accept(stream));
                    if let Some(Ok(Ok(stream))) = stopping.run_until_cancelled(handshake).await {
                        converse(stream, router, limits, lingering, stopping).await;
                    }
                });
            }
            Err(error) => {
                // Most likely out of file descriptors, which only time mends.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    let _ = timeout(GRACE, connections.wait()).await;
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    router: Router,
    limits: HttpLimits,
    lingering: Arc<Semaphore>,
    stopping: CancellationToken,
) {
    {
        let mut socket = TimeoutWriter::new(&mut stream);
        socket.set_timeout(Some(limits.client_timeout));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(limits.client_timeout);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(router)));
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
    // Closing with a refused body still on its way would reset the connection before the client had read the refusal.
    let _ = timeout(LINGER, stream.shutdown()).await;
    if let Ok(_slot) = lingering.try_acquire() {
        stopping.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
    }
}
