//! Traefik's fields and their types, from `schema.txt`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub const ROOT: &str = "Configuration";

/// Each field's name and type.
type Fields = Vec<(&'static str, &'static str)>;

static SECTIONS: LazyLock<BTreeMap<&str, Fields>> = LazyLock::new(|| {
    let section = |line: &'static str| {
        let mut words = line.split(' ');
        (words.next().unwrap_or_default(), words.filter_map(|field| field.split_once(':')).collect())
    };
    include_str!("schema.txt").lines().filter(|line| !line.starts_with('#')).map(section).collect()
});

/// `None` if the type is not a section.
pub fn fields_of(section: &str) -> Option<&'static Fields> {
    SECTIONS.get(section.trim_end_matches('?'))
}

/// Whether any section has a field of this name.
pub fn is_field_anywhere(name: &str) -> bool {
    SECTIONS.values().flatten().any(|(field, _)| field.eq_ignore_ascii_case(name))
}

/// Whether the path, from the root or from above it, is of a section that means something even when it is empty, such as a router's `tls`.
pub fn may_stand_alone(path: &str) -> bool {
    let member = |of_type: &'static str, name: &str| match of_type.strip_prefix("[]") {
        Some(member_type) => Some(member_type),
        None => {
            fields_of(of_type)?.iter().find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, of_type)| *of_type)
        }
    };
    let starts = [0].into_iter().chain(path.match_indices('/').map(|(slash, _)| slash + 1));
    starts.filter_map(|start| path[start..].split('/').try_fold(ROOT, member)).any(|of_type| of_type.ends_with('?'))
}
