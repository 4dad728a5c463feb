//! The one table of a link's fields.
//!
//! These are derived from it: the columns and keys that files may have, the flags of `hopd link`,
//! the API's schema, exports, the limits, and the columns that are read from and written to the database. Code
//! elsewhere names a field only if that field needs special treatment.

use super::{
    Limit::{self, *},
    Role::*,
    field::{Accessor, Row},
};
use crate::link::target;

const URL: Limit = Text { bytes: target::MAX_BYTES };
/// Enough for the most rules or arms that a link can have, each with a target of 2 KiB.
const ROUTING: Limit = Json { bytes: 256 << 10 };

/// Declares the enum `Field`, with a variant and a [`Row`] for each row that it is given.
macro_rules! fields {
    ($($(#[doc = $help:literal])? $variant:ident { $name:literal, $part:ident.$member:ident, $role:expr, $limit:expr $(, $column:literal)? })+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Field {
            $($variant,)+
        }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub(super) const ROWS: &[Row] = &[$(Row {
                name: $name,
                help: &[$($help)?],
                role: $role,
                limit: $limit,
                column: &[$($column)?],
                member: &fields!(@accessor $part.$member),
            },)+];
        }
    };
    (@accessor link.$member:ident) => {
        Accessor { get: |record| &record.$member, set: |record, value| record.$member = value }
    };
    (@accessor controls.$member:ident) => {
        Accessor {
            get: |record| &record.controls_or_default().$member,
            set: |record, value| record.controls.get_or_insert_default().$member = value,
        }
    };
}

// A row gives the field's name, its member of `Record` (`link.`) or of `Controls` (`controls.`), its
// role, its limit, and its column. How its value is read and shown follows from the member's type, as
// `value.rs` describes.
// A doc comment is the help of the field's flag, and a field with no doc comment has no flag.
// The order of the rows is the order of the columns in a CSV export.
fields! {
    /// Where the link is visited; a path stays on the link's host, and https://default/PATH leaves it
    Source { "source", link.source, Key, Text { bytes: 8 << 10 } }
    /// Where it leads
    Target { "target", link.target, Answer, URL, "primary_url" }
    /// 301, 302, 303, 307, 308, or 410 for a link that is gone [default: 302]
    Status { "status", link.status, Answer, Small, "redirect_status" }
    /// active, disabled or archived
    State { "state", link.state, Answer, Small, "status" }
    /// Not found before this time, such as 2030-01-31T18:00:00+01:00
    StartsAt { "starts_at", link.starts_at, Answer, Small, "starts_at" }
    /// Gone from this time on
    ExpiresAt { "expires_at", link.expires_at, Answer, Small, "expires_at" }
    /// Where it leads once expired
    ExpiredTarget { "expired_target", link.expired_target, Answer, URL, "expired_url" }
    /// Add the visitor's query to the target [default: true]
    ForwardQuery { "forward_query", link.forward_query, Answer, Small, "forward_query" }
    /// Also answer paths below the source [default: false]
    ForwardPath { "forward_path", link.forward_path, Answer, Small, "forward_path" }
    /// A title, for your own use
    Title { "title", link.title, Label, Text { bytes: 8 << 10 }, "title" }
    /// Tags for your own use; in a flag, separated by commas
    Tags { "tags", link.tags, Label, Texts { items: 100, bytes_each: 256 }, "tags" }
    /// When the link was made [default: now]
    CreatedAt { "created_at", link.created_at, Label, Small, "created_at" }
    /// Such as [{"when": {"os": ["iOS"]}, "target": "https://…"}]; the first that matches wins
    Rules { "rules", controls.rules, Control, ROUTING, "rules" }
    /// Such as {"kind": "weighted", "arms": [{"target": "https://…", "weight": 60}, …]}
    Split { "split", controls.split, Control, ROUTING, "split" }
    /// The target for visitors whom no rule and no arm took
    Fallback { "fallback", controls.fallback, Control, URL, "fallback_url" }
    /// What bots get: inherit, allow or block
    Bots { "bots", controls.bots, Control, Small, "bot_blocking" }
    /// Ask visitors for the password that has this Argon2id hash; empty for no password
    PasswordHash { "password_hash", controls.password_hash, Control, Text { bytes: 512 }, "password_hash" }
    /// Open only by URLs from `hopd link sign`
    RequireSignature { "require_signature", controls.require_signature, Control, Small, "require_signature" }
    /// Gone after this many clicks
    MaxClicks { "max_clicks", controls.max_clicks, Control, Small, "max_clicks" }
    /// Gone after one click
    OneTime { "one_time", controls.one_time, Control, Small, "one_time" }
    /// Show every visitor a button first
    Confirm { "confirm", controls.confirm, Control, Small, "confirm" }
    /// Added to its redirects, as 'Name: value' or {"Name": "value", …}
    Headers { "headers", controls.headers, Control, Headers { lines: 50 }, "headers" }
    /// The clicks spent so far; 0 opens a spent link again
    Consumed { "consumed", controls.consumed, Counter, Small }
    Rotation { "rotation", controls.rotation, Counter, Small }
    LinkId { "link_id", link.exported_id, ExportOnly, Small }
}
