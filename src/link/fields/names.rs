//! Maps the name of a column or key to a field, and decides whether an unknown name can be ignored.

use super::Field;
use crate::link::{Invalid, text};

/// Synonyms of field names. These and the names below are in the form that [`squash`] returns.
const SYNONYMS: [(Field, &str); 3] = [
    (Field::Source, "alias slug shortcode"),
    (
        Field::Status,
        "statuscode httpstatus httpstatuscode httpcode responsecode redirectcode redirecttype redirectstatus",
    ),
    (Field::Tags, "tag"),
];

/// What the console calls the fields that it does not call by their names.
const LABELS: [(Field, &str); 10] = [
    (Field::Source, "shortname"),
    (Field::StartsAt, "starts"),
    (Field::ExpiresAt, "expires expiry"),
    (Field::ExpiredTarget, "targetonceexpired"),
    (Field::MaxClicks, "clicklimit"),
    (Field::OneTime, "goneafteroneclick"),
    (Field::Confirm, "showabuttontoconfirmfirst"),
    (Field::RequireSignature, "openonlythroughsignedurls"),
    (Field::ForwardQuery, "addthevisitorsquerytothetarget"),
    (Field::ForwardPath, "alsoanswerthepathsbelowthisone"),
];

/// Words that mark a name as the source or the target, once any of the [`NOUNS`] around them are
/// removed, as in `Old URL` or `Redirect to`.
const ROLES: [(Field, &str); 2] = [
    (Field::Source, "source src from old short request legacy current"),
    (Field::Target, "target destination dest to new long"),
];
const NOUNS: &str = "redirects redirect url uri path link address page location slug";

/// Columns that are ignored without a warning: the owner's notes, and the click counts and line
/// numbers that hopd's own lists of links add.
const REMARKS: &str = "note notes comment comments clicks botclicks line";

/// If a word in an unknown name starts with one of these, the column may be meant to close a link
/// or change its answer, so it must not be ignored.
const CONTROL_STEMS: &str = "expir valid until start begin passw passc passp pwd secret protect privat disabl enabl \
    activ inactiv archived delet banned block limit max onetime signature signed confirm regex wildcard \
    permanent forward preserve publish draft condition deactiv close remov pause suspend revok unpubl hidden deadline singleuse notbefore notafter";
/// Like [`CONTROL_STEMS`], but matched as whole words, since too many harmless words start with
/// them.
const CONTROL_WORDS: &str = "end ends pass pin once ttl live public domain host hostname match matching query has exp stop cap";
/// Harmless words that happen to start with one of the [`CONTROL_STEMS`].
const HARMLESS_WORDS: &str = "publisher activity closest";
/// A cell that is one of these says that its link is closed, whatever its column is called.
const CLOSED: &str = "disabled inactive deactivated expired closed paused suspended revoked banned blocked deleted removed unpublished draft";

impl Field {
    /// The field that has this label in the console.
    pub fn labelled(label: &str) -> Option<Self> {
        let squashed = squash(label).replace(['\'', '’'], "");
        LABELS.iter().find(|(_, labels)| lists(labels, &squashed)).map(|(field, _)| *field)
    }

    /// The field that a column or key names. `Ok(None)` is for the owner's own remarks, such as
    /// `notes` or a name that starts with `_` or `#`.
    pub fn named(name: &str) -> Result<Option<Self>, Invalid> {
        if let Some(field) = Self::all().find(|field| field.name() == name) {
            return Ok(Some(field));
        }
        let name = text::trim(name);
        let squashed = squash(name);
        let among = |names: &[(Self, &str)], name: &str| {
            names.iter().find(|(_, words)| lists(words, name)).map(|(field, _)| *field)
        };
        let own = Self::all().find(|field| squash(field.name()) == squashed);
        if own.is_none() && (name.starts_with(['#', '_']) || lists(REMARKS, &squashed)) {
            return Ok(None);
        }
        let field = own
            .or_else(|| among(&SYNONYMS, &squashed))
            .or_else(|| among(&ROLES, without_nouns(&squashed)))
            .or(lists("url redirect redirecturl redirectpath", &squashed).then_some(Self::Target));
        field.map(Some).ok_or_else(|| match squashed.as_str() {
            "password" => Invalid::new(
                name,
                "is never stored: give password_hash, or set the password on the link",
            ),
            _ => {
                let known = Self::all().map(Self::name).collect::<Vec<_>>().join(", ");
                Invalid::new(
                    name,
                    format!("is not a field ({known}); put _ before it to ignore it"),
                )
            }
        })
    }
}

/// Whether a name that matches no field can safely be ignored. Ignoring a mistyped `expires_at`, or
/// a column `Enabled`, would leave open a link that was meant to be closed.
pub fn is_harmless(name: &str) -> bool {
    let squashed = squash(name);
    let is_typo_of = |field: Field| {
        let own = squash(field.name());
        // A typo in these fields opens no link, and `Link` and `Leader` are ordinary column names.
        ![Field::CreatedAt, Field::LinkId, Field::Headers].contains(&field)
            && strsim::osa_distance(&own, &squashed) <= if own.len() > 6 { 2 } else { 1 }
    };
    let is_control = |word: &str| {
        let is_near = |it: &&str| strsim::osa_distance(it, word) <= 1;
        !lists(HARMLESS_WORDS, word)
            && (lists(CONTROL_WORDS, word)
                || CONTROL_STEMS.split(' ').any(|stem| word.starts_with(stem))
                || ["password", "expires", "disabled"].iter().any(is_near))
    };
    !Field::all().any(is_typo_of)
        && !is_control(&squashed)
        && !words(name).iter().any(|it| is_control(it))
}

pub fn says_closed(cell: &str) -> bool {
    cell.len() < 12 && CLOSED.split(' ').any(|it| it.eq_ignore_ascii_case(cell))
}

/// Whether a column's name, such as `URL` or `Original link`, could mean either the source or the
/// target. It then means whichever of the two no other column provides.
pub fn is_source_or_target(name: &str) -> bool {
    let squashed = squash(name);
    !squashed.is_empty() && matches!(without_nouns(&squashed), "" | "original" | "origin")
}

/// Whether a column or key with this name is read as the status when its value is a valid status.
pub fn may_be_status(name: &str) -> bool {
    lists("code type", &squash(name))
}

/// `Expires At`, `expires-at` and `expiresAt` all become `expiresat`.
fn squash(name: &str) -> String {
    name.replace(|c| "_-".contains(c) || text::is_blank(c), "").to_ascii_lowercase()
}

/// Splits a name into lower-case words, at non-letters and at camelCase boundaries.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        spaced.extend((c.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' '));
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase).collect()
}

fn without_nouns(name: &str) -> &str {
    NOUNS.split(' ').fold(name, |name, noun| name.trim_start_matches(noun).trim_end_matches(noun))
}

fn lists(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_found_by_its_own_name() {
        assert!(Field::all().all(|field| Field::named(field.name()) == Ok(Some(field))));
    }

    #[test]
    fn a_name_that_could_close_a_link_is_never_passed_over() {
        for name in [
            "expires",
            "pasword",
            "Valid until",
            "isActive",
            "End date",
            "stats",
            "max clicks used",
            "Domain",
            "Deactivated",
            "Paused",
            "Exp date",
            "Not before",
            "Single use",
            "Click cap",
        ] {
            assert!(Field::named(name).is_err() && !is_harmless(name), "{name}");
        }
        for name in [
            "Remarks",
            "Suggested Link",
            "Archive URL",
            "id",
            "Date",
            "Owner",
            "Vendor",
            "Publisher",
            "Last activity",
            "Created",
        ] {
            assert!(Field::named(name).is_err() && is_harmless(name), "{name}");
        }
    }
}
