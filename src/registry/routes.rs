//! The four routes that every named resource has, and their part of the OpenAPI document.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::openapi::path::{Operation, OperationBuilder, Parameter};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{
    Array, Content, HttpMethod, Paths, Ref, RefOr, Required, Response as Answer, ResponseBuilder, Schema,
};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use super::Saved;
use super::resource::Resource;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error;
use crate::app::paging::{Page, PageRequest};
use crate::domain::workspace::desired::Expected;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::model::SetupSection;
use crate::registry;

/// How a resource appears in the API.
pub trait Served: Resource {
    const DOCS: Docs;
    /// What a `PUT` and a setup file give.
    type Body: DeserializeOwned + ToSchema + Into<Self::Input> + Send + 'static;
    /// What an answer holds.
    type Shown: Serialize + ToSchema + Send + 'static;

    fn show(self, app: &App) -> impl Future<Output = error::Result<Self::Shown>> + Send;

    fn show_saved(saved: Saved<Self>, app: &App) -> impl Future<Output = error::Result<Self::Shown>> + Send {
        saved.record.show(app)
    }
}

/// What the OpenAPI document says of a resource's routes.
pub struct Docs {
    pub tag: &'static str,
    /// Singular and plural, as the ids of the operations spell them: `put_variable_set`, `list_variable_sets`.
    pub ids: [&'static str; 2],
    /// The same, as their summaries do: "Save a variable set", "List variable sets".
    pub nouns: [&'static str; 2],
    pub list: &'static str,
    pub put: &'static str,
    pub get: &'static str,
    pub delete: &'static str,
}

const JSON: &str = "application/json";

pub type NamedSchema = (String, RefOr<Schema>);

pub fn routes<R: Served>() -> OpenApiRouter<App> {
    let types =
        Types { body: schemas_of::<R::Body>(), shown: schemas_of::<R::Shown>(), list: List::<R::Shown>::schema() };
    let of_one = get(get_one::<R>).put(put_one::<R>).delete(delete_one::<R>);
    describe(R::SECTION, &R::DOCS, types, get(list::<R>), of_one)
}

/// The type's own schema, and then those that it refers to.
pub fn schemas_of<T: ToSchema>() -> Vec<NamedSchema> {
    let mut schemas = vec![(T::name().into_owned(), T::schema())];
    T::schemas(&mut schemas);
    schemas
}

async fn list<R: Served>(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Response> {
    let Page { items, next, .. } = registry::list::<R>(&app, &caller, &page).await?;
    let items = futures_util::future::try_join_all(items.into_iter().map(|record| record.show(&app))).await?;
    Ok(Json(List { items, next }).into_response())
}

async fn put_one<R: Served>(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<Response> {
    R::check_kind_open_to(&caller)?;
    let body: R::Body = body.json().await?;
    let saved = registry::put::<R>(&app, &caller, &name, body.into(), &expected).await?;
    let status = created_if(saved.is_new);
    let version = etag(saved.version);
    Ok((status, version, Json(R::show_saved(saved, &app).await?)).into_response())
}

async fn get_one<R: Served>(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Response> {
    let record: R = registry::get(&app, &caller, &name).await?;
    let version = etag(registry::version(&app, &record));
    Ok((version, Json(record.show(&app).await?)).into_response())
}

async fn delete_one<R: Served>(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<R>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

struct Types {
    body: Vec<NamedSchema>,
    shown: Vec<NamedSchema>,
    list: RefOr<Schema>,
}

fn describe(
    section: SetupSection,
    docs: &Docs,
    Types { body, shown, mut list }: Types,
    of_all: MethodRouter<App>,
    of_one: MethodRouter<App>,
) -> OpenApiRouter<App> {
    let [one_id, many_id] = docs.ids;
    let [one, many] = docs.nouns;
    let json = |name: &str| Content::new(Some(Ref::from_schema_name(name)));
    let answer = |about: &str, name: &str| ResponseBuilder::new().description(about).content(JSON, json(name)).build();
    let operation = |id: String, summary: String, about: &str, parameters: Vec<Parameter>| {
        let named = OperationBuilder::new().tag(docs.tag).operation_id(Some(id)).summary(Some(summary));
        named.description(Some(about)).parameters(Some(parameters))
    };
    let name = Named::into_params(|| None);
    let name_and_version = [name.clone(), IfMatch::into_params(|| None)].concat();
    let (shown_name, shown_schema) = shown[0].clone();
    let list_name = format!("List_{shown_name}");
    // utoipa spells a list's items out in every other list of the document.
    if let RefOr::T(Schema::Object(object)) = &mut list {
        object.properties.insert("items".to_owned(), Array::new(shown_schema).into());
    }

    let page = PageQuery::into_params(|| None);
    let listing = operation(format!("list_{many_id}"), format!("List {many}"), docs.list, page)
        .response("200", answer(&format!("A page of {}.", many_id.replace('_', " ")), &list_name));
    let request = RequestBodyBuilder::new().content(JSON, json(&body[0].0)).required(Some(Required::True));
    let saving = operation(format!("put_{one_id}"), format!("Save {one}"), docs.put, name_and_version.clone())
        .request_body(Some(request.build()))
        .response("200", answer("It was changed, or was so already.", &shown_name))
        .response("201", answer("It is new.", &shown_name));
    let getting = operation(format!("get_{one_id}"), format!("Get {one}"), docs.get, name)
        .response("200", answer(&format!("The {}.", one_id.replace('_', " ")), &shown_name));
    let deleting = operation(format!("delete_{one_id}"), format!("Delete {one}"), docs.delete, name_and_version)
        .response("204", Answer::new("It is gone."));

    let path = format!("/v1/{section}").replace('_', "-");
    let operations = [(HttpMethod::Put, saving), (HttpMethod::Get, getting), (HttpMethod::Delete, deleting)];
    OpenApiRouter::new().routes((vec![(list_name, list)], paths(&path, [(HttpMethod::Get, listing)]), of_all)).routes((
        [body, shown].concat(),
        paths(&format!("{path}/{{name}}"), operations),
        of_one,
    ))
}

fn paths(path: &str, operations: impl IntoIterator<Item = (HttpMethod, impl Into<Operation>)>) -> Paths {
    let mut paths = Paths::new();
    for (method, operation) in operations {
        paths.add_path_operation(path, vec![method], operation);
    }
    paths
}
