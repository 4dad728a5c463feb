//! `/api/v1/links`.

use axum::{
    Json,
    extract::{FromRequestParts, Path, Query},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use super::{
    ApiError, ApiResult, Parameters,
    link_fields::{self, shown},
    paging::{self, Listing},
    write::Write,
};
use crate::{
    admin::call::{Call, Changed},
    database::{LinkPage, postgres::Timeouts},
    link::{Host, Invalid, Source, fields::Field},
    manage::{
        Editor,
        links::{
            self, Fields, LinkFilter,
            history::{Event, History},
            list,
            qr::{self, ImageFormat},
        },
    },
};

/// The parameters of all these calls. Each call takes only those that the contract gives it.
#[derive(Deserialize)]
pub(super) struct LinkQuery {
    host: Option<String>,
    tag: Option<String>,
    search: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
    version: Option<usize>,
    #[serde(default)]
    format: ImageFormat,
}

impl LinkQuery {
    pub fn host(&self) -> Result<Option<Host>, Invalid> {
        self.host.as_deref().map(Host::parse).transpose()
    }

    pub fn filter(&self) -> Result<LinkFilter, Invalid> {
        Ok(LinkFilter { host: self.host()?, tag: self.tag.clone(), search: self.search.clone() })
    }
}

/// The link that the path and the `host` parameter name together, and the call's parameters.
pub(super) struct Named(Source, LinkQuery);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let Query(query) = Query::<LinkQuery>::try_from_uri(&parts.uri)?;
        let Path(source) = Path::<String>::from_request_parts(parts, state).await?;
        Ok(Self(Source::parse_any(&source)?.on(query.host()?)?, query))
    }
}

pub(super) async fn list(
    call: Call,
    query: Parameters<LinkQuery>,
) -> ApiResult<Json<Listing<Fields>>> {
    let Query(query) = query?;
    let (filter, limit, after) =
        (query.filter()?, paging::limit(query.limit)?, paging::after(query.cursor)?);
    let mut store = call.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let mut page = LinkPage { after, ..filter.first_page(&transaction).await? };
    let rows = list::up_to(&transaction, &mut page, limit).await?;
    let items = list::items(&transaction, &rows.items).await?;
    Ok(Json(Listing::until(rows.is_cut.then_some(page.after), items)))
}

pub(super) async fn add(query: Parameters<LinkQuery>, write: Write) -> ApiResult<Response> {
    let (host, fields) = (query?.host()?, link_fields::of_body(&write).await?);
    if host.is_some() && fields.named.contains(Field::Source) {
        let why = "host is for a random alias; write a source as https://host/path";
        return Err(Invalid(why.into()).into());
    }
    let add = async |it: &Editor| links::add(it, fields, host.as_ref()).await;
    write.run(Changed::Link, StatusCode::CREATED, add).await
}

pub(super) async fn get(call: Call, Named(source, _): Named) -> ApiResult<Json<Fields>> {
    Ok(Json(shown(call.read(async |it| links::show(it, &source).await).await??)))
}

pub(super) async fn set(Named(source, _): Named, write: Write) -> ApiResult<Response> {
    let changes = link_fields::of_body(&write).await?;
    let set = async |it: &Editor| links::edit(it, &source, |_| Ok(changes.clone())).await;
    write.run(Changed::Link, StatusCode::OK, set).await
}

pub(super) async fn remove(Named(source, _): Named, write: Write) -> ApiResult<Response> {
    let remove = async |it: &Editor| links::remove(it, &source).await.map(drop);
    write.run(Changed::Link, StatusCode::NO_CONTENT, remove).await
}

pub(super) async fn history(
    call: Call,
    Named(source, query): Named,
) -> ApiResult<Json<Listing<Event>>> {
    let (limit, after) = (paging::limit(query.limit)?, paging::after(query.cursor)?);
    let mut store = call.store().await?;
    let transaction = store.begin_snapshot(Timeouts::READ).await?;
    let events =
        History::of(&transaction, &source).await?.after(after, limit + 1).await?.up_to(limit);
    let last = events.items.last().filter(|_| events.is_cut).map(Event::cursor);
    Ok(Json(Listing::until(last, events.items)))
}

pub(super) async fn restore(Named(source, query): Named, write: Write) -> ApiResult<Response> {
    let restore = async |it: &Editor| links::restore(it, &source, query.version).await;
    write.run(Changed::Link, StatusCode::OK, restore).await
}

pub(super) async fn qr_code(call: Call, Named(source, query): Named) -> ApiResult<Response> {
    let (public_url, format) = (call.replica.settings.public_url.as_ref(), query.format);
    let image = call.read(async |it| qr::of_link(it, &source, public_url, format).await).await??;
    Ok(([(header::CONTENT_TYPE, format.media_type())], image.bytes).into_response())
}
