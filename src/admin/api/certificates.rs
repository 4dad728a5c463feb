//! `/api/v1/certificates`.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Query, State},
};

use super::{
    ApiResult, Parameters,
    paging::{self, ListQuery, Listing},
};
use crate::{
    certificates::{Certificates, Listed},
    database::Caller,
};

pub(super) async fn list(
    State(certificates): State<Option<Arc<Certificates>>>,
    Extension(caller): Extension<Arc<Caller>>,
    parameters: Parameters<ListQuery>,
) -> ApiResult<Json<Listing<Listed>>> {
    let Query(ListQuery { cursor, limit }) = parameters?;
    let (limit, after) = (paging::limit(limit)?, paging::after::<String>(cursor)?);
    let all = certificates.map(|it| it.list()).unwrap_or_default();
    let rest = all.iter().filter(|it| it.name > after && caller.sees(&it.name));
    Ok(Json(Listing::new(rest.take(limit + 1).cloned().collect(), limit, |it| it.name.clone())))
}
