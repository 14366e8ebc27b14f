//! Lists, a page at a time. A cursor names the last item served, so items that come or go shift nothing.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;

use super::error::{Error, Result};
use crate::domain::PlanId;
use crate::model::{Key, Scope};

#[derive(Clone)]
pub struct PageRequest {
    limit: usize,
    after: Option<String>,
    /// For people, who want to know where they are. It counts from 1, and stands in for a cursor.
    number: Option<usize>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
    /// If the page was asked for by its number.
    pub place: Option<Place>,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub number: usize,
    pub limit: usize,
    pub total: usize,
}

impl PageRequest {
    pub const DEFAULT_LIMIT: usize = 100;
    pub const MAX_LIMIT: usize = 1000;

    pub fn new(limit: Option<usize>, cursor: Option<&str>) -> Result<Self> {
        let limit = limit.unwrap_or(Self::DEFAULT_LIMIT);
        if !(1..=Self::MAX_LIMIT).contains(&limit) {
            return Err(Error::Unreadable(format!("limit must be between 1 and {}", Self::MAX_LIMIT)));
        }
        let decode =
            |cursor| BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let after = cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| decode(cursor).ok_or_else(bad_cursor));
        Ok(Self { limit, after: after.transpose()?, number: None })
    }

    pub fn numbered(limit: usize, number: usize) -> Result<Self> {
        if !(1..=1_000_000).contains(&number) {
            return Err(Error::Unreadable("the list has no page of that number".to_owned()));
        }
        Ok(Self { number: Some(number), ..Self::new(Some(limit), None)? })
    }

    /// A page of a whole list whose items keep their places.
    pub fn of<T>(&self, all: Vec<T>) -> Page<T> {
        let passed = self.after.as_ref().and_then(|count| count.parse().ok()).unwrap_or(0);
        self.fill((1_usize..).zip(all).skip(passed), |(count, _)| count.to_string()).map(|(_, item)| item)
    }

    pub fn is_numbered(&self) -> bool {
        self.number.is_some()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Up to one more than the page holds, which shows whether there is a next.
    pub fn to_fetch(&self) -> usize {
        self.limit * self.number.unwrap_or(1) + 1
    }

    pub fn after_name(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    /// For lists that count down.
    pub fn before_number(&self) -> Result<i64> {
        self.after.as_ref().map_or(Ok(i64::MAX), |text| text.parse().map_err(|_| bad_cursor()))
    }

    pub fn before_pair(&self) -> Result<(i64, i64)> {
        let Some(text) = &self.after else { return Ok((i64::MAX, 0)) };
        let (first, second) = text.split_once(' ').unwrap_or((text, "0"));
        first.parse().ok().zip(second.parse().ok()).ok_or_else(bad_cursor)
    }

    /// For a list of keys by workspace.
    pub fn after_named_key(&self) -> Result<Option<(String, Key)>> {
        let Some(text) = &self.after else { return Ok(None) };
        let (name, key) = text.split_once('\0').ok_or_else(bad_cursor)?;
        Ok(Some((name.to_owned(), key_at(key)?)))
    }

    /// For the list of all writes: an apply's time and plan, and a place among its changes.
    pub fn after_written_key(&self) -> Result<Option<(Timestamp, PlanId, usize)>> {
        let read = |text: &str| {
            let [time, plan, index] = Vec::from_iter(text.split(' '))[..] else { return None };
            let index: u32 = index.parse().ok()?;
            Some((Timestamp::from_millisecond(time.parse().ok()?).ok()?, plan.parse().ok()?, index as usize))
        };
        self.after.as_deref().map(|text| read(text).ok_or_else(bad_cursor)).transpose()
    }

    pub fn after_key(&self) -> Result<Option<Key>> {
        self.after.as_deref().map(key_at).transpose()
    }

    /// `items` must start after this request's cursor.
    pub fn fill<T>(&self, items: impl IntoIterator<Item = T>, position: impl Fn(&T) -> String) -> Page<T> {
        let mut rest = items.into_iter();
        let passed = rest.by_ref().take(self.to_fetch() - self.limit - 1).count();
        let mut items: Vec<T> = rest.by_ref().take(self.limit + 1).collect();
        let place =
            self.number.map(|number| Place { number, limit: self.limit, total: passed + items.len() + rest.count() });
        let has_more = items.len() > self.limit;
        items.truncate(self.limit);
        let last = if has_more { items.last() } else { None };
        let next = last.map(|last| BASE64_URL_SAFE_NO_PAD.encode(position(last)));
        Page { items, next, place }
    }

    /// Pages a whole list that is in order of name.
    pub fn fill_named<T>(&self, all: impl IntoIterator<Item = T>, name: impl Fn(&T) -> &str) -> Page<T> {
        self.fill(all.into_iter().filter(|item| name(item) > self.after_name()), |item| name(item).to_owned())
    }

    pub fn fill_numbered<T>(&self, items: Vec<(i64, T)>) -> Page<T> {
        self.fill(items, |(number, _)| number.to_string()).map(|(_, item)| item)
    }

    /// Pages a whole list that is in order of key.
    pub fn fill_keyed<T>(&self, all: impl IntoIterator<Item = T>, key: impl Fn(&T) -> &Key) -> Result<Page<T>> {
        let after = self.after_key()?;
        let rest = all.into_iter().skip_while(|item| after.as_ref().is_some_and(|after| key(item) <= after));
        Ok(self.fill(rest, |item| position_of(key(item))))
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next, place: self.place }
    }

    /// For a list of which only the start was fetched. `total` is awaited only if it is needed.
    pub async fn counted(mut self, total: impl Future<Output = Result<usize>>) -> Result<Self> {
        if self.next.is_some()
            && let Some(place) = self.place.as_mut()
        {
            place.total = place.total.max(total.await?);
        }
        Ok(self)
    }
}

pub fn position_of(Key { scope, path }: &Key) -> String {
    [scope.datacenter(), scope.partition().unwrap_or(""), scope.namespace().unwrap_or(""), path].join("\0")
}

fn key_at(position: &str) -> Result<Key> {
    match position.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [datacenter, partition, namespace, path] => Ok(Scope::new(datacenter, partition, namespace).key(path)),
        _ => Err(bad_cursor()),
    }
}

fn bad_cursor() -> Error {
    Error::Unreadable("the cursor is not one that this list gave out".to_owned())
}
