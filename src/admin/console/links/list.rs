//! The list of links, and changing many at once.

use serde_json::{Value, json};

use super::{domain_names, shown};
use crate::{
    admin::{
        call::Changed,
        console::{
            form::{Errors, Form},
            page::{Failure, Outcome, done, page, url},
            viewer::Viewer,
        },
    },
    database::{LinkPage, LinkRow, batch::Batch, postgres::Timeouts},
    link::{
        Invalid, Moment, Source, Target,
        fields::{Field, Patch},
        text,
    },
    manage::{
        self, Editor,
        links::{self, LinkFilter, bulk, list},
    },
};

const PAGE_LINKS: usize = 50;

pub async fn show(viewer: Viewer, form: Form) -> Outcome {
    show_with(&viewer, &form, Errors::default()).await
}

fn filter(form: &Form) -> Result<LinkFilter, Invalid> {
    let text = |name| form.filled(name).map(String::from);
    Ok(LinkFilter { host: form.host("host")?, tag: text("tag"), search: text("search") })
}

/// `after` names the last link of the page before, by its domain's id and its key.
fn list_url(form: &Form, after: &str) -> String {
    let [search, host, tag] = ["search", "host", "tag"].map(|name| (name, form.get(name)));
    url("/links", &[search, host, tag, ("after", after)])
}

async fn show_with(viewer: &Viewer, form: &Form, errors: Errors) -> Outcome {
    let mut store = viewer.call()?.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let after = form
        .get("after")
        .split_once(':')
        .and_then(|(domain, key)| Some((domain.parse().ok()?, key.into())));
    let first_page = filter(form)?.first_page(&transaction).await?;
    let mut wanted = LinkPage { after: after.unwrap_or_default(), ..first_page };
    let Batch { items: rows, is_cut } = list::up_to(&transaction, &mut wanted, PAGE_LINKS).await?;
    let next = is_cut.then(|| list_url(form, &format!("{}:{}", wanted.after.0, wanted.after.1)));
    let items = list::items(&transaction, &rows).await?;
    page(
        "links.html",
        json!({
            "links": Vec::from_iter(items.into_iter().map(|it| shown(viewer, it))),
            "domains": domain_names(viewer, &transaction).await?,
            "first_page": list_url(form, ""),
            "next_page": next,
            "form": form.values(),
            "ticked": Vec::from_iter(form.all("link")),
            "errors": errors,
        }),
    )
}

enum Change {
    Retarget(Target),
    AddTags(Vec<Value>),
    RemoveTags(Vec<Value>),
    Expire(Moment),
}

impl Change {
    fn read(viewer: &Viewer, form: &Form) -> Result<Self, Invalid> {
        let tags = |list: &str| {
            let tags = list.split(',').map(str::trim).filter(|it| !it.is_empty());
            let tags = Vec::from_iter(tags.map(Value::from));
            Field::Tags
                .limit()
                .check(&tags.clone().into())
                .map(|()| tags)
                .map_err(|why| Invalid(format!("tags {why}")))
        };
        Ok(match (form.get("action"), form.filled("value")) {
            ("expire", None) => Self::Expire(Moment::now()),
            ("expire", Some(time)) => Self::Expire(Moment::parse_in(time, &viewer.zone)?),
            ("retarget", Some(url)) => Self::Retarget(Target::parse(url)?),
            ("tag", Some(list)) => Self::AddTags(tags(list)?),
            ("untag", Some(list)) => Self::RemoveTags(tags(list)?),
            _ => return Err(Invalid("give the new target, or the tag".into())),
        })
    }

    fn of(&self, link: &LinkRow) -> Result<Patch, manage::Error> {
        let mut tags = link.columns.get(Field::Tags).as_array().cloned().unwrap_or_default();
        let has = |tags: &[Value], tag: &Value| {
            tags.iter().any(|it| it.as_str().map(text::fold) == tag.as_str().map(text::fold))
        };
        let (field, value) = match self {
            Self::Retarget(target) => (Field::Target, json!(target)),
            Self::Expire(at) => (Field::ExpiresAt, json!(at.timestamp())),
            Self::AddTags(added) => {
                for tag in added {
                    if !has(&tags, tag) {
                        tags.push(tag.clone());
                    }
                }
                (Field::Tags, tags.into())
            }
            Self::RemoveTags(removed) => {
                (Field::Tags, Value::from_iter(tags.into_iter().filter(|it| !has(removed, it))))
            }
        };
        let mut patch = Patch::default();
        patch.set(field, &value)?;
        Ok(patch)
    }
}

enum Selection {
    Ticked(Vec<Source>),
    /// All the links of a tag or a domain, on every page.
    Filtered(LinkFilter),
}

impl Selection {
    fn read(form: &Form) -> Result<Self, Invalid> {
        if form.filled("all").is_some() && form.filled("search").is_none() {
            return filter(form).map(Self::Filtered);
        }
        let ticked = form.all("link").map(Source::parse_any).collect::<Result<Vec<_>, _>>()?;
        if !(1..=PAGE_LINKS).contains(&ticked.len()) {
            return Err(Invalid("tick the links to change".into()));
        }
        Ok(Self::Ticked(ticked))
    }

    async fn apply(
        &self,
        editor: &Editor<'_>,
        change: &Change,
    ) -> Result<bulk::Edited, manage::Error> {
        let sources = match self {
            Self::Filtered(filter) => {
                return bulk::edit_all(editor, filter, |link| change.of(link)).await;
            }
            Self::Ticked(sources) => sources,
        };
        let mut edited = bulk::Edited::default();
        for source in sources {
            let link = links::edit(editor, source, |link| change.of(link)).await;
            edited.add(link.map_err(|why| why.about(&source.to_string()))?);
        }
        Ok(edited)
    }
}

pub async fn change_many(viewer: Viewer, form: Form) -> Outcome {
    let call = viewer.call()?;
    let asked = Selection::read(&form).and_then(|it| Ok((it, Change::read(&viewer, &form)?)));
    let outcome = match asked {
        Ok((selection, change)) => {
            call.write(Changed::ManyLinks, async |it| selection.apply(it, &change).await).await?
        }
        Err(why) => Err(why.into()),
    };
    match outcome {
        Ok(bulk::Edited { changed: count, warnings }) => {
            let text = match count {
                0 => "No link was changed, since all were like that already.".into(),
                1 => "Changed 1 link.".into(),
                _ => format!("Changed {count} links."),
            };
            done(&list_url(&form, form.get("after")), text, warnings)
        }
        Err(why) => {
            show_with(&viewer, &form, Errors::at("value", Failure::from(why).message)).await
        }
    }
}
