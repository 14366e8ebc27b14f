//! What goes into a query and what comes out of it, on either database.

use std::borrow::Cow;
use std::str::FromStr;

use rusqlite::types::Value;
use sqlx::postgres::PgRow;
use sqlx::{Postgres, Row as _};

use crate::domain::{PlanId, RolloutId, TokenId, WorkspaceId};
use crate::store::{Error, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::store) enum Arg<'a> {
    Int(i64),
    Text(Option<Cow<'a, str>>),
    Bytes(Cow<'a, [u8]>),
}

pub(in crate::store) enum Row {
    Sqlite(Vec<Value>),
    Postgres(PgRow),
}

/// What a column can be read as.
pub(in crate::store) trait Column<'r>: sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> {
    /// `None` if the value is of another type.
    fn from_sqlite(value: &'r Value) -> Option<Self>;
}

impl Row {
    pub fn get<'r, T: Column<'r>>(&'r self, column: usize) -> Result<T> {
        match self {
            Self::Sqlite(values) => (values.get(column).and_then(T::from_sqlite))
                .ok_or_else(|| Error::Database(format!("column {column} is of another type"))),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }

    pub fn id<T: FromStr<Err = uuid::Error>>(&self, column: usize) -> Result<T> {
        self.get::<&str>(column)?.parse().map_err(Error::corrupt)
    }
}

impl Column<'_> for i64 {
    fn from_sqlite(value: &Value) -> Option<Self> {
        if let Value::Integer(number) = value { Some(*number) } else { None }
    }
}

impl Column<'_> for bool {
    fn from_sqlite(value: &Value) -> Option<Self> {
        i64::from_sqlite(value).map(|number| number != 0)
    }
}

impl<'r> Column<'r> for &'r str {
    fn from_sqlite(value: &'r Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text) } else { None }
    }
}

impl Column<'_> for String {
    fn from_sqlite(value: &Value) -> Option<Self> {
        <&str>::from_sqlite(value).map(str::to_owned)
    }
}

impl<'r> Column<'r> for &'r [u8] {
    fn from_sqlite(value: &'r Value) -> Option<Self> {
        if let Value::Blob(bytes) = value { Some(bytes) } else { None }
    }
}

impl Column<'_> for Vec<u8> {
    fn from_sqlite(value: &Value) -> Option<Self> {
        <&[u8]>::from_sqlite(value).map(<[u8]>::to_vec)
    }
}

impl<'r, T: Column<'r>> Column<'r> for Option<T> {
    fn from_sqlite(value: &'r Value) -> Option<Self> {
        if let Value::Null = value { Some(None) } else { T::from_sqlite(value).map(Some) }
    }
}

impl Arg<'_> {
    pub fn size(&self) -> usize {
        match self {
            Self::Int(_) => size_of::<i64>(),
            Self::Text(text) => text.as_deref().map_or(0, str::len),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub fn to_owned(&self) -> Arg<'static> {
        match self {
            Self::Int(number) => Arg::Int(*number),
            Self::Text(text) => Arg::Text(text.as_deref().map(|text| text.to_owned().into())),
            Self::Bytes(bytes) => Arg::Bytes(bytes.to_vec().into()),
        }
    }
}

macro_rules! ids_as_text {
    ($($id:ty),+) => {$(
        impl From<$id> for Arg<'_> {
            fn from(id: $id) -> Self {
                Self::Text(Some(id.to_string().into()))
            }
        }
    )+};
}
ids_as_text!(WorkspaceId, PlanId, RolloutId, TokenId);

impl From<i64> for Arg<'_> {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<u64> for Arg<'_> {
    fn from(value: u64) -> Self {
        Self::Int(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<usize> for Arg<'_> {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl From<bool> for Arg<'_> {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl From<jiff::Timestamp> for Arg<'_> {
    fn from(value: jiff::Timestamp) -> Self {
        Self::Int(value.as_millisecond())
    }
}

impl From<std::time::Duration> for Arg<'_> {
    fn from(value: std::time::Duration) -> Self {
        (value.as_millis() as u64).into()
    }
}

/// Postgres refuses NUL in text. No stored name holds one, so a search for the replacement finds nothing, as it should.
impl<'a> From<Option<&'a str>> for Arg<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(
            value.map(|text| if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }),
        )
    }
}

impl<'a> From<&'a str> for Arg<'a> {
    fn from(value: &'a str) -> Self {
        Some(value).into()
    }
}

impl<'a> From<&'a String> for Arg<'a> {
    fn from(value: &'a String) -> Self {
        value.as_str().into()
    }
}

impl<'a> From<&'a [u8]> for Arg<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(value.into())
    }
}

impl From<Vec<u8>> for Arg<'_> {
    fn from(value: Vec<u8>) -> Self {
        Self::Bytes(value.into())
    }
}
