//! Tokens, sessions and logins. Only their hashes are kept.

use jiff::Timestamp;

use crate::domain::TokenId;
use crate::store::records::{Group, Origin, Session, SessionKind, Token};
use crate::store::sql::{Arg, Row, args};
use crate::store::{Db, Error, Result, Signal, Store, Tx};

impl Store {
    pub async fn token_note_use(&self, id: TokenId) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.run("UPDATE tokens SET used_at = {now} WHERE id = $1", args![id]).await?;
        tx.commit().await
    }

    pub fn credential_hash(&self, credential: &str) -> Vec<u8> {
        self.0.keyring.hash(&[b"credential", credential.as_bytes()]).into()
    }

    /// A value that only this database's servers can work out from `seed`, and that is no credential's hash.
    pub fn derive(&self, purpose: &str, seed: &str) -> Vec<u8> {
        self.0.keyring.hash(&[b"derived", purpose.as_bytes(), b"\0", seed.as_bytes()]).into()
    }
}

impl Db {
    pub async fn token_hashed(&mut self, hash: &[u8]) -> Result<Option<Token>> {
        let sql = "SELECT seq, record, used_at FROM tokens WHERE hash = $1";
        Ok(self.tokens(sql, args![hash]).await?.pop().map(|(_, token)| token))
    }

    /// Those that an admin has issued, newest first.
    pub async fn tokens_before(&mut self, seq: i64, limit: usize) -> Result<Vec<(i64, Token)>> {
        let sql = "SELECT seq, record, used_at FROM tokens WHERE seq < $1 AND prune_at = 0 ORDER BY seq DESC LIMIT $2";
        self.tokens(sql, args![seq, limit]).await
    }

    pub async fn tokens_count(&mut self) -> Result<usize> {
        self.count("SELECT COUNT(*) FROM tokens WHERE prune_at = 0", args![]).await
    }

    async fn tokens(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<(i64, Token)>> {
        let rows = self.run(sql, args).await?;
        let token = |row: &Row| {
            let used_at = row.get::<Option<i64>>(2)?.and_then(|time| Timestamp::from_millisecond(time).ok());
            Ok((row.get(0)?, Token { used_at, ..self.open(row, 1)? }))
        };
        rows.iter().map(token).collect()
    }

    /// The hash of the token that the session was traded for, and the session's end.
    pub async fn session_token(&mut self, hash: &[u8]) -> Result<Option<(Vec<u8>, Timestamp)>> {
        let sql = "SELECT token_hash, expires_at FROM sessions WHERE hash = $1 AND expires_at > {now}";
        self.run(sql, args![hash]).await?.first().map(hash_and_time).transpose()
    }

    /// Those that have not run out, newest first.
    pub async fn sessions(&mut self) -> Result<Vec<Session>> {
        let sql = "SELECT s.token_hash, s.expires_at, s.hash, s.kind, s.created_at, t.record, t.seq
                   FROM sessions s LEFT JOIN tokens t ON t.hash = s.token_hash
                   WHERE s.expires_at > {now} ORDER BY COALESCE(s.created_at, 0) DESC, s.hash";
        let rows = self.run(sql, args![]).await?;
        let session = |row: &Row| {
            let (token_hash, expires_at) = hash_and_time(row)?;
            Ok(Session {
                hash: row.get(2)?,
                token: row.get::<Option<i64>>(6)?.map(|_| self.open(row, 5)).transpose()?,
                token_hash,
                kind: row.get::<Option<String>>(3)?.and_then(|kind| kind.parse().ok()),
                created_at: row.get::<Option<i64>>(4)?.and_then(|time| Timestamp::from_millisecond(time).ok()),
                expires_at,
            })
        };
        rows.iter().map(session).collect()
    }

    pub async fn login_exists(&mut self, hash: &[u8]) -> Result<bool> {
        Ok(self.count("SELECT COUNT(*) FROM logins WHERE hash = $1 AND expires_at > {now}", args![hash]).await? > 0)
    }

    /// Those of them that are saved, in order of name.
    pub async fn groups_named(&mut self, names: &[&String]) -> Result<Vec<Group>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let places: Vec<_> = (1..=names.len()).map(|number| format!("${number}")).collect();
        let sql = format!("SELECT record FROM user_groups WHERE name IN ({}) ORDER BY name", places.join(", "));
        let names: Vec<_> = names.iter().copied().map(Arg::from).collect();
        self.records(&sql, &names).await
    }
}

impl Tx {
    pub async fn token_insert(&mut self, token: &Token, hash: &[u8]) -> Result<()> {
        let sealed = self.seal(token);
        let prune_at = if token.origin != Origin::Issued { token.expires_at } else { None };
        let sql = "INSERT INTO tokens (id, hash, record, prune_at) VALUES ($1, $2, $3, $4)";
        self.run(sql, args![token.id, hash, sealed, prune_at.unwrap_or(Timestamp::UNIX_EPOCH)]).await.map(drop)
    }

    /// Returns how many there were. Their sessions stop working with them.
    pub async fn tokens_delete_where(&mut self, is_meant: impl Fn(&Token) -> bool) -> Result<usize> {
        let sql = "SELECT record FROM tokens WHERE prune_at = 0 OR prune_at > {now} ORDER BY seq";
        let mut tokens: Vec<Token> = self.records(sql, args![]).await?;
        tokens.retain(is_meant);
        for token in &tokens {
            self.token_delete(token.id).await?;
        }
        Ok(tokens.len())
    }

    /// Has every open stream look at its caller's grants again.
    pub fn grants_changed(&mut self) {
        self.signal(Signal::Revoked);
    }

    pub async fn token_delete(&mut self, id: TokenId) -> Result<Option<Token>> {
        self.signal(Signal::Revoked);
        self.record("DELETE FROM tokens WHERE id = $1 RETURNING record", args![id]).await
    }

    pub async fn session_insert(
        &mut self,
        hash: &[u8],
        token_hash: &[u8],
        kind: SessionKind,
        expires_at: Timestamp,
    ) -> Result<()> {
        let sql =
            "INSERT INTO sessions (hash, token_hash, kind, created_at, expires_at) VALUES ($1, $2, $3, {now}, $4)";
        self.run(sql, args![hash, token_hash, <&str>::from(kind), expires_at]).await.map(drop)
    }

    pub async fn session_delete(&mut self, hash: &[u8]) -> Result<()> {
        self.signal(Signal::Revoked);
        self.run("DELETE FROM sessions WHERE hash = $1", args![hash]).await.map(drop)
    }

    /// For a token that has no row to delete.
    pub async fn sessions_delete_of(&mut self, token_hash: &[u8]) -> Result<usize> {
        self.signal(Signal::Revoked);
        self.run("DELETE FROM logins WHERE token_hash = $1", args![token_hash]).await?;
        Ok(self.run("DELETE FROM sessions WHERE token_hash = $1 RETURNING hash", args![token_hash]).await?.len())
    }

    pub async fn login_put(
        &mut self,
        hash: &[u8],
        token_hash: &[u8],
        ends_at: Timestamp,
        expires_at: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO logins (hash, token_hash, ends_at, expires_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (hash) DO UPDATE SET token_hash = $2, ends_at = $3, expires_at = $4";
        self.run(sql, args![hash, token_hash, ends_at, expires_at]).await.map(drop)
    }

    /// The hash of the token of whoever confirmed it, and when its session is to end.
    pub async fn login_take(&mut self, hash: &[u8]) -> Result<Option<(Vec<u8>, Timestamp)>> {
        let sql = "DELETE FROM logins WHERE hash = $1 AND expires_at > {now} RETURNING token_hash, ends_at";
        self.run(sql, args![hash]).await?.first().map(hash_and_time).transpose()
    }

    /// With the logins and the short-lived tokens that have expired.
    pub async fn sessions_prune(&mut self) -> Result<()> {
        self.run("DELETE FROM tokens WHERE prune_at BETWEEN 1 AND {now}", args![]).await?;
        self.run("DELETE FROM logins WHERE expires_at <= {now}", args![]).await?;
        self.run("DELETE FROM sessions WHERE expires_at <= {now}", args![]).await.map(drop)
    }
}

fn hash_and_time(row: &Row) -> Result<(Vec<u8>, Timestamp)> {
    Ok((row.get(0)?, Timestamp::from_millisecond(row.get(1)?).map_err(Error::corrupt)?))
}
