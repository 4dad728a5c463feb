//! `/api/v1/stats` and `/api/v1/clicks`.

use axum::{
    Json,
    extract::Query,
    http::header,
    response::{IntoResponse, Response},
};

use super::{
    ApiResult, Parameters,
    paging::{self, ListQuery},
};
use crate::{
    admin::call::Call,
    link::Moment,
    manage::{
        feed::{self, FeedPage},
        stats::{self, ReportOptions},
    },
};

pub(super) async fn stats(call: Call, options: Parameters<ReportOptions>) -> ApiResult<Response> {
    let Query(options) = options?;
    let request = options.read(Moment::now())?;
    let _turn = call.replica.pool.report_turns.take(&call.caller).await;
    let report = stats::report(&mut *call.store().await?, &request).await?;
    if !options.csv {
        return Ok(Json(report).into_response());
    }
    let csv = report.to_csv().map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv).into_response())
}

pub(super) async fn feed(call: Call, query: Parameters<ListQuery>) -> ApiResult<Json<FeedPage>> {
    let Query(ListQuery { cursor, limit }) = query?;
    let limit = paging::limit(limit)?;
    Ok(Json(feed::page(&mut *call.store().await?, cursor.as_deref(), limit).await?))
}
