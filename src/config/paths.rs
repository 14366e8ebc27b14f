//! The paths of a configuration's files.

/// `path` without `.` and empty segments, or what is wrong with it as the end of a sentence.
pub fn clean(path: &str) -> Result<String, &'static str> {
    if path.starts_with('/') {
        return Err("is absolute, and must be relative");
    }
    if path.contains('\0') {
        return Err("has a NUL character");
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop().ok_or("leads out of the configuration")?),
            name => segments.push(name),
        }
    }
    Ok(segments.join("/"))
}

/// Whether a file is a tool's own, which may be large or secret and is never part of a configuration.
pub fn is_clutter(path: &str) -> bool {
    let name = name(path);
    path.split('/').any(|segment| matches!(segment, ".git" | ".terraform" | "terraform.tfstate.d" | "__MACOSX"))
        || name.starts_with("._")
        || name == ".DS_Store"
        || name.ends_with(".tfstate")
        || (name.contains(".tfstate.") && (name.ends_with(".backup") || name.ends_with(".lock.info")))
}

/// The rest of `path`, if it lies under the folder `root`.
pub fn relative<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    if root.is_empty() { Some(path) } else { path.strip_prefix(root)?.strip_prefix('/') }
}

pub fn is_directly_in(path: &str, folder: &str) -> bool {
    relative(path, folder).is_some_and(|rest| !rest.contains('/'))
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path up to the last dot of its name, and what follows that dot.
pub fn split_extension(path: &str) -> (&str, &str) {
    path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/')).unwrap_or((path, ""))
}

/// A root as a message names it.
pub fn describe_root(root: &str) -> String {
    if root.is_empty() { "the top folder".to_owned() } else { format!("the root {root:?}") }
}
