//! Whether a running Traefik shows what the keys say, by its `/api/rawdata`.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde_json::Value;

use super::routes::own_name;
use super::tree::{self, Entry, Node};

/// Traefik gives these a value of its own when they have no key, so their removal cannot be seen.
const WITH_DEFAULTS: &[&str] = &[
    "burst",
    "checkperiod",
    "encodings",
    "endpoints",
    "entrypoints",
    "failurewindow",
    "fallbackduration",
    "flushinterval",
    "followredirects",
    "forceslash",
    "interval",
    "maxbodysize",
    "maxfailedattempts",
    "maxrequestbodybytes",
    "maxresponsebodysize",
    "mirrorbody",
    "mode",
    "name",
    "observability",
    "passhostheader",
    "path",
    "period",
    "priority",
    "recoveryduration",
    "responsecode",
    "responseforwarding",
    "rulesyntax",
    "strategy",
    "terminationdelay",
    "timeout",
    "unhealthyinterval",
    "version",
    "weight",
];

/// What one instance answers.
pub struct Shown {
    pub rawdata: Value,
    /// From `/api/entrypoints`.
    pub entry_points: Vec<Value>,
}

/// Each path is below the root, and is that of a router, a service or a middleware.
#[derive(Debug, PartialEq)]
pub enum Loaded {
    All,
    Lacks(String),
    /// It has loaded the object, and finds fault with it or with a router that uses it.
    WithError(String),
}

/// A router, a service or a middleware, as the path of one of its keys gives it.
struct Object<'a> {
    /// Such as `["http", "routers", "web"]`, in lower case.
    place: [String; 3],
    /// The rest of the key's path, in lower case.
    field: Vec<String>,
    path: &'a str,
}

/// Whether the API shows the key at this path below the root. It shows no certificates and no transports.
pub fn is_shown(path: &str) -> bool {
    Object::of(path).is_some()
}

/// `keys` are all those below the root. `touched` are the paths, below it too, that a change has written or deleted.
pub fn compare(keys: Vec<Entry<'_>>, touched: &BTreeSet<String>, instances: &[Shown]) -> Vec<Loaded> {
    let root = tree::build(keys.into_iter());
    let objects = Vec::from_iter(touched.iter().filter_map(|path| Object::of(path)));
    let judge = |shown: &Shown| {
        if let Some(object) = objects.iter().find(|object| !object.is_as_shown(&root, shown)) {
            return Loaded::Lacks(object.path.to_owned());
        }
        let faulty = objects.iter().find(|object| object.has_error(shown));
        faulty.map_or(Loaded::All, |object| Loaded::WithError(object.path.to_owned()))
    };
    instances.iter().map(judge).collect()
}

impl<'a> Object<'a> {
    fn of(key: &'a str) -> Option<Self> {
        let mut segments = key.split('/').filter(|name| !name.is_empty()).map(str::to_lowercase);
        let place = [segments.next()?, segments.next()?, segments.next()?];
        let end = key.match_indices('/').nth(2).map_or(key.len(), |(slash, _)| slash);
        let is_shown = matches!(&*place[0], "http" | "tcp" | "udp")
            && matches!(&*place[1], "routers" | "services" | "middlewares");
        is_shown.then(|| Self { place, field: segments.collect(), path: &key[..end] })
    }

    fn is_router(&self) -> bool {
        self.place[1] == "routers"
    }

    fn is_as_shown(&self, root: &Node, shown: &Shown) -> bool {
        let node = self.place.iter().try_fold(root, |node, name| node.get(name));
        match (node, self.as_declared(shown)) {
            (Some(node), Some(found)) => shows_field(Some(node), Some(&found), &self.field),
            (None, found) => found.is_none(),
            (Some(_), None) => false,
        }
    }

    /// The objects of its protocol and of this kind, such as `tcpRouters`.
    fn section<'v>(&self, shown: &'v Shown, kind: &str) -> Option<&'v Value> {
        member(&shown.rawdata, &format!("{}{kind}", self.place[0].trim_start_matches("http")))
    }

    /// Traefik copies a router for each entry point that has settings of its own, and puts that name before it.
    fn copies<'v>(&self, shown: &'v Shown) -> Vec<&'v Value> {
        let Some(section) = self.section(shown, &self.place[1]) else { return Vec::new() };
        let name = format!("{}@consul", self.place[2]);
        let mut copies = Vec::from_iter(member(section, &name));
        if self.is_router() {
            for entry_point in shown.entry_points.iter().filter(|entry_point| has_own_settings(entry_point)) {
                let copy = member(section, &format!("{}-{name}", text(&entry_point["name"])));
                copies.extend(copy.filter(|copy| copy["entryPoints"][0] == entry_point["name"]));
            }
        }
        copies
    }

    /// The object, without what the entry points have added to it.
    fn as_declared(&self, shown: &Shown) -> Option<Value> {
        let copies = self.copies(shown);
        let mut object = copies.first()?.as_object()?.clone();
        if !self.is_router() {
            return Some(object.into());
        }
        let settings = shown.entry_points.iter().find(|one| one["name"] == copies[0]["entryPoints"][0]);
        let settings = settings.map_or(&Value::Null, |entry_point| &entry_point[&self.place[0]]);
        let added = settings["middlewares"].as_array().map_or(0, Vec::len);
        if let Some(Value::Array(middlewares)) = object.get_mut("middlewares") {
            middlewares.drain(..added.min(middlewares.len()));
        }
        if object.get("tls").is_some_and(|tls| *tls == settings["tls"]) {
            object.insert("tls".to_owned(), Value::Null);
        }
        let entry_points = copies.iter().filter_map(|copy| copy["entryPoints"].as_array()).flatten();
        object.insert("entryPoints".to_owned(), entry_points.cloned().collect());
        Some(object.into())
    }

    fn has_error(&self, shown: &Shown) -> bool {
        let is_faulty = |object: &Value| object["status"].as_str().is_some_and(|status| status != "enabled");
        let router = |name: &Value| self.section(shown, "routers")?.get(name.as_str()?);
        let users =
            |object: &Value| object["usedBy"].as_array().into_iter().flatten().filter_map(router).any(is_faulty);
        self.copies(shown).into_iter().any(|object| is_faulty(object) || users(object))
    }
}

fn has_own_settings(entry_point: &Value) -> bool {
    ["/http/middlewares", "/http/tls", "/observability"].iter().any(|field| entry_point.pointer(field).is_some())
}

/// Follows `field` down from the keys and from Traefik's answer alike, and compares what it finds there.
fn shows_field(node: Option<&Node>, shown: Option<&Value>, field: &[String]) -> bool {
    match (node, shown, field) {
        // An entry point has set it, and so hides whether the router does.
        (_, Some(Value::Null), _) => true,
        (None, shown, _) => shown.is_none_or(is_empty),
        // A list keeps no names, so it is compared as a whole.
        (Some(node), None | Some(Value::Array(_)), _) | (Some(node), _, []) => shows(node, shown),
        (Some(node), Some(shown), [name, rest @ ..]) => {
            let child = node.get(name);
            let is_default = child.is_none() && WITH_DEFAULTS.contains(&&**name);
            is_default || shows_field(child, member(shown, name), rest)
        }
    }
}

fn shows(node: &Node, shown: Option<&Value>) -> bool {
    let value = node.value.trim();
    match shown {
        Some(Value::Null) => true,
        // Traefik leaves out what is empty, false or zero.
        None if node.children.is_empty() => {
            value.is_empty() || is_false(value) || duration(value) == Some(SignedDuration::ZERO)
        }
        None => node.children.values().all(|child| shows(child, None)),
        Some(object @ Value::Object(_)) => node.children.iter().all(|(name, child)| shows(child, member(object, name))),
        Some(Value::Array(items)) if !node.children.is_empty() => {
            items.len() == node.children.len()
                && node.children.values().all(|child| items.iter().any(|item| shows(child, Some(item))))
        }
        Some(Value::Array(items)) => {
            let mut lists = [Vec::from_iter(node.members().map(str::to_owned)), items.iter().map(text).collect()];
            if node.name.eq_ignore_ascii_case("entrypoints") {
                lists.iter_mut().for_each(|list| list.sort());
            }
            lists[0].iter().map(|name| own_name(name)).eq(lists[1].iter().map(|name| own_name(name.trim())))
        }
        Some(Value::Bool(is_true)) => *is_true != is_false(value),
        Some(other) => {
            let shown = text(other);
            let is_same_time = duration(value).is_some_and(|time| Some(time) == duration(&shown));
            // Traefik puts a value of its own in place of an empty one.
            let is_default = (value.is_empty() || value == "0") && WITH_DEFAULTS.contains(&&*node.name.to_lowercase());
            own_name(shown.trim()) == own_name(value) || is_same_time || is_default
        }
    }
}

fn member<'v>(object: &'v Value, name: &str) -> Option<&'v Value> {
    let is_it = |(key, _): &(&String, &Value)| key.to_lowercase() == name.to_lowercase();
    object.get(name).or_else(|| Some(object.as_object()?.iter().find(is_it)?.1))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn is_empty(value: &Value) -> bool {
    ["", "[]", "0", "0s", "false"].contains(&&*text(value))
}

fn is_false(text: &str) -> bool {
    ["0", "f", "false"].contains(&&*text.to_lowercase())
}

/// A bare number counts as seconds, and anything else has Go's form, such as `1m30s`.
fn duration(text: &str) -> Option<SignedDuration> {
    text.parse().map(SignedDuration::from_secs).ok().or_else(|| text.parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `keys` are below `http/`, and one without a value has been deleted. All of them count as touched.
    fn judge(keys: &[(&str, Option<&str>)], rawdata: Value) -> Loaded {
        let paths = Vec::from_iter(keys.iter().map(|(path, _)| format!("http/{path}")));
        let present = paths.iter().zip(keys).filter(|(_, (_, value))| value.is_some());
        let entries = present.map(|(path, (_, value))| Entry { path, value: value.map(Into::into), is_private: true });
        let shown = Shown { rawdata, entry_points: Vec::new() };
        compare(entries.collect(), &paths.iter().cloned().collect(), &[shown]).remove(0)
    }

    #[test]
    fn a_router_is_loaded_only_if_it_shows_each_written_key_and_no_deleted_one() {
        let keys = [("routers/Web/middlewares/0", None), ("routers/Web/rule", Some("Path(`/`)"))];
        let lacks = Loaded::Lacks("http/routers/Web".to_owned());
        let router = |fields: Value| json!({"routers": {"Web@consul": fields}});
        assert_eq!(judge(&keys, router(json!({"rule": "Path(`/`)", "status": "enabled"}))), Loaded::All);
        assert_eq!(judge(&keys, router(json!({"rule": "Path(`/old`)"}))), lacks);
        assert_eq!(judge(&keys, router(json!({"rule": "Path(`/`)", "middlewares": ["auth@consul"]}))), lacks);
        assert_eq!(judge(&keys, json!({})), lacks);
        assert_eq!(judge(&keys[..1], router(json!({"rule": "Path(`/`)"}))), lacks);
        assert_eq!(judge(&keys[..1], json!({})), Loaded::All);
    }

    #[test]
    fn a_service_has_the_error_of_a_router_that_uses_it() {
        let keys = [("services/web/loadBalancer/responseForwarding/flushInterval", Some("90"))];
        let with_router = |status: &str| {
            let balancer = json!({"responseForwarding": {"flushInterval": "1m30s"}});
            json!({
                "services": {"web@consul": {"loadBalancer": balancer, "status": "enabled", "usedBy": ["shop@file"]}},
                "routers": {"shop@file": {"status": status}},
            })
        };
        assert_eq!(judge(&keys, with_router("enabled")), Loaded::All);
        assert_eq!(judge(&keys, with_router("disabled")), Loaded::WithError("http/services/web".to_owned()));
    }
}
