//! A page of a list of links.

use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

/// Which links to list, in the order of the index.
#[derive(Debug, Clone, Default)]
pub struct LinkPage {
    /// `None` stands for all.
    pub domains: Option<Vec<Uuid>>,
    /// In any case.
    pub tag: Option<String>,
    pub search: Option<Search>,
    /// The domain and key of the last link of the page before.
    pub after: (Uuid, String),
    pub limit: i64,
}

#[derive(Debug, Clone)]
pub struct Search {
    /// Patterns for `LIKE`, of which one must match a link's source, its title or any of its targets.
    /// They are yet to be put in lower case.
    pub patterns: Vec<String>,
    /// The domain and key of a link that is found whatever its text.
    pub link: Option<(Uuid, String)>,
}

impl LinkPage {
    /// The condition on the domain of a link `l`, in terms of [`parameters`](Self::parameters).
    pub const ON_DOMAINS: &str = "($3 IS NULL OR l.domain_id = ANY ($3))";

    /// `$1` and `$2` are where the page starts, `$4` is its tag, and `$5` its limit.
    pub fn parameters(&self) -> [(&(dyn ToSql + Sync), Type); 5] {
        [
            (&self.after.0, Type::UUID),
            (&self.after.1, Type::TEXT),
            (&self.domains, Type::UUID_ARRAY),
            (&self.tag, Type::TEXT),
            (&self.limit, Type::INT8),
        ]
    }
}
