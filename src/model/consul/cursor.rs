//! Many lookups in a map of keys, for the price of a walk when they come in order.

use std::collections::{BTreeMap, btree_map};

use crate::model::Key;

pub struct Cursor<'a, T> {
    map: &'a BTreeMap<Key, T>,
    rest: btree_map::Range<'a, Key, T>,
}

impl<'a, T> Cursor<'a, T> {
    pub fn new(map: &'a BTreeMap<Key, T>) -> Self {
        Self { map, rest: btree_map::Range::default() }
    }

    /// As the map's own `get`. It searches only if `key` is not the one after the last that was asked for.
    pub fn get(&mut self, key: &Key) -> Option<&'a T> {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub fn get_key_value(&mut self, key: &Key) -> Option<(&'a Key, &'a T)> {
        let is_wanted = |(found, _): &(&Key, &T)| *found == key;
        self.rest.next().filter(is_wanted).or_else(|| {
            self.rest = self.map.range(key..);
            self.rest.next().filter(is_wanted)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Scope;

    #[test]
    fn it_finds_what_the_map_does_in_any_order() {
        let key = |number: usize| Scope::of_datacenter("dc1").key(number.to_string());
        let map: BTreeMap<Key, usize> = [1, 2, 3, 5, 8].map(|number| (key(number), number)).into();
        let mut cursor = Cursor::new(&map);
        for number in [1, 2, 3, 4, 5, 5, 9, 0, 8, 2, 1] {
            assert_eq!(cursor.get(&key(number)), map.get(&key(number)));
        }
    }
}
