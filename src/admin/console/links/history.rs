//! A link's history, and going back in it.

use serde_json::json;

use super::{shown, url_of};
use crate::{
    admin::{
        call::Changed,
        console::{
            form::Form,
            page::{Outcome, done, page},
            viewer::Viewer,
        },
    },
    database::postgres::Timeouts,
    link::Invalid,
    manage::{
        self,
        links::{self, LinkView, history::History, list},
    },
};

const PAGE_EVENTS: usize = 25;

/// The newest events come first. `before` is the version at which the page before ended.
pub async fn show(viewer: Viewer, form: Form) -> Outcome {
    let (source, mut store) = (form.link()?, viewer.call()?.store().await?);
    let transaction = store.begin_snapshot(Timeouts::READ).await?;
    let history = History::of(&transaction, &source).await?;
    let link = match links::show(&transaction, &source).await {
        Ok(LinkView { row, .. }) => {
            list::items(&transaction, &[row]).await?.pop().map(|it| shown(&viewer, it))
        }
        Err(manage::Error::NotFound(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let before = form.get("before").parse().unwrap_or(usize::MAX);
    let newest = history.newest().await?;
    let events = history.before(before, newest, PAGE_EVENTS).await?;
    page(
        "history.html",
        json!({ "source": form.get("link"), "link": link, "events": events, "newest": newest }),
    )
}

/// With no `version`, this undoes the newest event, if that is still the one that the page showed.
pub async fn restore(viewer: Viewer, form: Form) -> Outcome {
    let number = |name| {
        form.filled(name)
            .map(|it| it.parse::<usize>().map_err(|why| Invalid::new(it, why)))
            .transpose()
    };
    let (call, source) = (viewer.call()?, form.link()?);
    let (version, newest) = (number("version")?, number("newest")?);
    let restored = call.write(Changed::Link, async |editor| {
        if Some(History::of(editor, &source).await?.newest().await?) != newest {
            let why = "someone else has changed this link since you opened its history, so nothing was restored";
            return Err(manage::Error::conflict(why));
        }
        links::restore(editor, &source, version).await
    });
    let LinkView { row, warnings, .. } = restored.await??;
    done(&url_of(&row.source()), "Restored.", warnings)
}
