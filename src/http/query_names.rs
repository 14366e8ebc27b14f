//! Refuses a query parameter that its route does not take. Passed over, `?dc=dc2` would give a plausible wrong answer.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use utoipa::openapi::path::ParameterIn;
use utoipa::openapi::{OpenApi, RefOr};

use super::problem::Problem;
use crate::model::nearest_name;

/// A forge may add what it likes to a delivery. An upload's query holds the fields of its format, which checks them.
const UNCHECKED: [&str; 2] = ["deliver", "put_config"];

/// By method and route, as the OpenAPI document lists them.
#[derive(Clone)]
pub struct QueryNames(Arc<HashMap<(Method, String), Vec<String>>>);

impl QueryNames {
    pub fn of(document: &OpenApi) -> Self {
        let mut routes = HashMap::new();
        for (route, item) in &document.paths.paths {
            let operations = [
                (Method::GET, &item.get),
                (Method::HEAD, &item.get),
                (Method::PUT, &item.put),
                (Method::POST, &item.post),
                (Method::PATCH, &item.patch),
                (Method::DELETE, &item.delete),
            ];
            for (method, operation) in operations {
                let Some(operation) = operation else { continue };
                if UNCHECKED.contains(&operation.operation_id.as_deref().unwrap_or_default()) {
                    continue;
                }
                let names = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
                    RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => Some(parameter.name.clone()),
                    _ => None,
                });
                routes.insert((method, route.clone()), names.collect());
            }
        }
        Self(Arc::new(routes))
    }

    fn complaint(&self, request: &Request) -> Option<String> {
        let given: Vec<(String, String)> = serde_urlencoded::from_str(request.uri().query()?).ok()?;
        let route = request.extensions().get::<MatchedPath>()?.as_str();
        let known = self.0.get(&(request.method().clone(), route.to_owned()))?;
        let (unknown, _) = given.iter().find(|(name, _)| !known.contains(name))?;
        let names = || known.iter().map(String::as_str);
        let near = nearest_name(unknown, names()).or_else(|| names().find(|name| abbreviates(unknown, name)));
        let advice = match near {
            Some(near) => format!("did you mean {near:?}?"),
            None if known.is_empty() => "it takes none".to_owned(),
            None => format!("it takes {}", known.join(", ")),
        };
        let shown = &unknown[..unknown.floor_char_boundary(100)];
        Some(format!("the route has no query parameter {shown:?}; {advice}"))
    }
}

pub async fn refuse_unknown(State(names): State<QueryNames>, request: Request, next: Next) -> Response {
    match names.complaint(&request) {
        Some(complaint) => Problem::unreadable(complaint).into_response(),
        None => next.run(request).await,
    }
}

/// As Consul's own `dc` does `datacenter`: it starts alike, and leaves letters out.
fn abbreviates(short: &str, name: &str) -> bool {
    let mut letters = name.chars();
    short.len() > 1 && short.chars().next() == name.chars().next() && short.chars().all(|c| letters.any(|own| own == c))
}
