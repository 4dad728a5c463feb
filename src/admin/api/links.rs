//! `/api/v1/links`.

use axum::{
    Json,
    extract::Query,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use super::{
    ApiResult, Name, Parameters,
    link_fields::{self, shown},
    paging::{self, Listing},
    write::Write,
};
use crate::{
    admin::call::{Call, Changed},
    database::{LinkPage, postgres::Timeouts},
    link::{Host, Invalid, Source, fields::Field},
    manage::links::{
        self, Fields, LinkFilter,
        history::{Event, History},
        list,
        qr::{self, ImageFormat},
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

    /// The link that the path and the `host` parameter name together.
    fn locate(&self, source: Name) -> ApiResult<Source> {
        Ok(Source::parse_any(&source?)?.on(self.host()?)?)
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
        return Err(Invalid(
            "host is for a random alias; write a source as https://host/path".into(),
        )
        .into());
    }
    write
        .run((Changed::Link, StatusCode::CREATED), (fields, host), |transaction, (fields, host)| {
            Box::pin(async { links::add(transaction, fields.clone(), host.as_ref()).await })
        })
        .await
}

pub(super) async fn get(
    call: Call,
    source: Name,
    query: Parameters<LinkQuery>,
) -> ApiResult<Json<Fields>> {
    let source = query?.locate(source)?;
    Ok(Json(shown(links::show(&call.store().await?.begin(Timeouts::READ).await?, &source).await?)))
}

pub(super) async fn set(
    source: Name,
    query: Parameters<LinkQuery>,
    write: Write,
) -> ApiResult<Response> {
    let arguments = (query?.locate(source)?, link_fields::of_body(&write).await?);
    write
        .run((Changed::Link, StatusCode::OK), arguments, |transaction, (source, changes)| {
            Box::pin(links::edit(transaction, source, |_| Ok(changes.clone())))
        })
        .await
}

pub(super) async fn remove(
    source: Name,
    query: Parameters<LinkQuery>,
    write: Write,
) -> ApiResult<Response> {
    write
        .run(
            (Changed::Link, StatusCode::NO_CONTENT),
            query?.locate(source)?,
            |transaction, source| {
                Box::pin(async { links::remove(transaction, source).await.map(drop) })
            },
        )
        .await
}

pub(super) async fn history(
    call: Call,
    source: Name,
    query: Parameters<LinkQuery>,
) -> ApiResult<Json<Listing<Event>>> {
    let Query(query) = query?;
    let (source, limit, after) =
        (query.locate(source)?, paging::limit(query.limit)?, paging::after(query.cursor)?);
    let mut store = call.store().await?;
    let transaction = store.begin_snapshot(Timeouts::READ).await?;
    let events =
        History::of(&transaction, &source).await?.after(after, limit + 1).await?.up_to(limit);
    let last = events.items.last().filter(|_| events.is_cut).map(Event::cursor);
    Ok(Json(Listing::until(last, events.items)))
}

pub(super) async fn restore(
    source: Name,
    query: Parameters<LinkQuery>,
    write: Write,
) -> ApiResult<Response> {
    let Query(query) = query?;
    write
        .run(
            (Changed::Link, StatusCode::OK),
            (query.locate(source)?, query.version),
            |transaction, (source, version)| {
                Box::pin(async { links::restore(transaction, source, *version).await })
            },
        )
        .await
}

pub(super) async fn qr_code(
    call: Call,
    source: Name,
    query: Parameters<LinkQuery>,
) -> ApiResult<Response> {
    let Query(query) = query?;
    let (source, public_url) = (query.locate(source)?, call.replica.settings.public_url.as_ref());
    let image = qr::of_link(
        &call.store().await?.begin(Timeouts::READ).await?,
        &source,
        public_url,
        query.format,
    )
    .await?;

    Ok(([(header::CONTENT_TYPE, query.format.media_type())], image.bytes).into_response())
}
