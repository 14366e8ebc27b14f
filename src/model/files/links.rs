//! Follows symbolic links among a set of paths, and never out of it.

use std::collections::BTreeMap;
use std::ops::Bound;

/// As on Linux.
const MOST_HOPS: usize = 40;

/// The files and symbolic links of an archive or a commit, by clean relative path.
pub struct LinkedTree<T> {
    pub files: BTreeMap<String, T>,
    /// Each link's target, as written.
    pub links: BTreeMap<String, String>,
}

/// A path that a link makes, with the file that it shows, or why it shows none as the end of a sentence about it.
pub type Linked<'a, T> = (String, Result<&'a T, &'static str>);

impl<T> LinkedTree<T> {
    /// Every path that exists only through a link, or `None` if there are more than `most`.
    pub fn linked_paths(&self, most: usize) -> Option<Vec<Linked<'_, T>>> {
        let mut found = Vec::new();
        // Each entry is a visible path, the link that it stands for, and the folders entered on the way there.
        let mut pending: Vec<_> = self.links.keys().map(|link| (link.clone(), link, Vec::new())).collect();
        let mut visited = 0;
        while let Some((path, link, mut entered)) = pending.pop() {
            visited += 1;
            if visited.max(found.len()).max(pending.len()) > most {
                return None;
            }
            let target = match self.resolve(link) {
                Ok(target) => target,
                Err(problem) => {
                    found.push((path, Err(problem)));
                    continue;
                }
            };
            if let Some(file) = self.files.get(&target) {
                found.push((path, Ok(file)));
                continue;
            }
            let folder = if target.is_empty() { target } else { target + "/" };
            if link.starts_with(&folder) || entered.contains(&folder) || entered.len() >= MOST_HOPS {
                found.push((path, Err("is a link that leads in a circle")));
                continue;
            }
            let before = found.len() + pending.len();
            let shown = |inner: &str| format!("{path}/{}", &inner[folder.len()..]);
            entered.push(folder.clone());
            found.extend(under(&self.files, &folder).map(|(inner, file)| (shown(inner), Ok(file))));
            pending.extend(under(&self.links, &folder).map(|(inner, _)| (shown(inner), inner, entered.clone())));
            if found.len() + pending.len() == before {
                found.push((path, Err("is a link to something that is not there")));
            }
        }
        (found.len() <= most).then_some(found)
    }

    /// The path without links that `link` ends at.
    fn resolve(&self, link: &str) -> Result<String, &'static str> {
        const OUTSIDE: &str = "is a link that leads out of the tree";
        let mut resolved: Vec<&str> = Vec::new();
        let mut unread: Vec<&str> = link.rsplit('/').collect();
        let mut hops = 0;
        while let Some(segment) = unread.pop() {
            match segment {
                "" | "." => {}
                ".." => drop(resolved.pop().ok_or(OUTSIDE)?),
                name => {
                    resolved.push(name);
                    let Some(target) = self.links.get(&resolved.join("/")) else { continue };
                    hops += 1;
                    if target.starts_with('/') {
                        return Err(OUTSIDE);
                    } else if hops > MOST_HOPS || target.len() > 4096 {
                        return Err("is a link that leads in a circle");
                    }
                    resolved.pop();
                    unread.extend(target.rsplit('/'));
                }
            }
        }
        Ok(resolved.join("/"))
    }
}

fn under<'a, V>(map: &'a BTreeMap<String, V>, folder: &str) -> impl Iterator<Item = (&'a String, &'a V)> {
    map.range::<str, _>((Bound::Included(folder), Bound::Unbounded))
        .take_while(move |(path, _)| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_resolve_inside_the_tree_only() {
        let links = [
            ("env/common", "../shared"),
            ("shared/alias", "a"),
            ("through", "env/common/../top"),
            ("out", "../top"),
            ("absolute", "/top"),
            ("dangling", "nothing"),
            ("own", "own"),
            ("loop/up", ".."),
        ];
        let tree = LinkedTree {
            files: [("shared/a".to_owned(), 1), ("top".to_owned(), 2)].into(),
            links: links.map(|(link, target)| (link.to_owned(), target.to_owned())).into(),
        };
        let found: BTreeMap<_, _> = tree.linked_paths(100).unwrap().into_iter().collect();
        let good: Vec<_> = found.iter().filter_map(|(path, file)| Some((path.as_str(), *file.ok()?))).collect();
        assert_eq!(good, [("env/common/a", 1), ("env/common/alias", 1), ("shared/alias", 1), ("through", 2)]);
        assert_eq!(found.len() - good.len(), 5);
        assert!(tree.linked_paths(3).is_none());
    }
}
