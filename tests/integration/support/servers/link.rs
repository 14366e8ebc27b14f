//! A network path that can lose its connections without telling either end, as a NAT or a failover does.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

pub struct Link {
    address: String,
    connections: Arc<Mutex<Vec<Arc<Connection>>>>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Connection(Mutex<ConnectionState>);

#[derive(Default)]
struct ConnectionState {
    /// The start of what the client has sent.
    opening: Vec<u8>,
    is_silenced: bool,
}

const OPENING_BYTES: usize = 4096;

impl Link {
    /// `upstream` is `host:port`.
    pub async fn start(upstream: &str) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let (upstream, known) = (upstream.to_owned(), connections.clone());
        let listener = tokio::spawn(async move {
            let mut carried = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                let connection = Arc::<Connection>::default();
                known.lock().unwrap().push(connection.clone());
                carried.spawn(carry(client, upstream.clone(), connection));
            }
        });
        Self { address, connections, listener }
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// From now on, it drops all data of the connections whose client has begun by saying `words`. Returns how many
    /// there have been.
    pub fn silence(&self, words: &str) -> usize {
        let connections = self.connections.lock().unwrap();
        let mut count = 0;
        for mut state in connections.iter().map(|connection| connection.0.lock().unwrap()) {
            if String::from_utf8_lossy(&state.opening).contains(words) {
                state.is_silenced = true;
                count += 1;
            }
        }
        count
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn carry(mut client: TcpStream, upstream: String, connection: Arc<Connection>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut sent, mut answered) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let (bytes, to) = tokio::select! {
            length = client.read(&mut sent) => {
                let bytes = &sent[..length?];
                let opening = &mut connection.0.lock().unwrap().opening;
                opening.extend(bytes.iter().take(OPENING_BYTES - opening.len()));
                (bytes, &mut server)
            }
            length = server.read(&mut answered) => (&answered[..length?], &mut client),
        };
        if connection.0.lock().unwrap().is_silenced {
            return std::future::pending().await;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        to.write_all(bytes).await?;
    }
}
