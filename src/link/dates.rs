//! Dates and times as people and spreadsheets write them.

use jiff::{Timestamp, civil::Date, fmt::strtime::BrokenDownTime, tz::TimeZone};

use super::Invalid;

/// Dates written with dots put the day before the month in every locale, unless the year comes
/// first. With slashes or dashes either order is in use, so both are tried and an ambiguous date is
/// refused.
const DATES: [&str; 15] = [
    "%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%B-%Y", "%d/%b/%Y",
];
const TIMES: [&str; 6] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", " %I %p"];
const ZONES: [&str; 6] = ["", " UTC", " GMT", " Z", " %z", " %:z"];

pub(super) fn parse(text: &str, zone: &TimeZone) -> Result<Timestamp, Invalid> {
    // A numeric date may have spaces after its dots, as in `24. 12. 2030`.
    let is_numeric = !text.contains(char::is_alphabetic);
    let plain = if is_numeric { plain_words(&text.replace(". ", ".")) } else { plain_words(text) };
    let mut readings: Vec<_> = DATES.iter().filter_map(|date| read(date, &plain, zone)).collect();
    readings.dedup();
    match readings[..] {
        [(_, time)] => Ok(time),
        [(one, _), (other, _), ..] => {
            let [one_named, other_named] = [one, other].map(|it| it.strftime("%-d %B"));
            Err(Invalid::new(
                text,
                format_args!("could be {one_named} or {other_named}: write {one} or {other}"),
            ))
        }
        [] => Err(Invalid::new(
            text,
            "is not a time: write it as 2030-01-31 or 2030-01-31T18:00:00+01:00, with all four digits of the year",
        )),
    }
}

/// Removes commas, the weekday, and ordinal suffixes such as the "th" of "24th".
fn plain_words(text: &str) -> String {
    let is_weekday =
        |word: &str| ["%a", "%A"].iter().any(|it| BrokenDownTime::parse(it, word).is_ok());
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let words = words.filter(|word| !word.is_empty() && !is_weekday(word)).map(|word| {
        let number = ["st", "nd", "rd", "th", "."].iter().find_map(|it| word.strip_suffix(it));
        match word.trim_end_matches('.') {
            month if month.eq_ignore_ascii_case("sept") => "Sep",
            month if BrokenDownTime::parse("%b", month).is_ok() => month,
            _ => number.filter(|it| it.parse::<u8>().is_ok()).unwrap_or(word),
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Parses `text` as the format `date`, followed by any of the time and zone formats.
fn read(date: &str, text: &str, zone: &TimeZone) -> Option<(Date, Timestamp)> {
    BrokenDownTime::parse_prefix(date, text).ok()?;
    let formats = TIMES.iter().flat_map(|time| ZONES.map(|zone| [date, time, zone].concat()));
    let found = formats.into_iter().find_map(|format| BrokenDownTime::parse(format, text).ok())?;
    // A two-digit year is refused, since it could just as well be the day.
    let time = found.to_datetime().ok().filter(|it| it.year() >= 1000)?;
    let names_utc = ["UTC", "GMT", "Z"].iter().any(|it| text.ends_with(it));
    let own_zone = found.offset().map(TimeZone::fixed).or(names_utc.then_some(TimeZone::UTC));
    Some((time.date(), own_zone.as_ref().unwrap_or(zone).to_timestamp(time).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_has_one_reading_is_read() {
        for (text, expected) in [
            ("2030/12/24", "2030-12-24T00:00:00Z"),
            ("2030-1-2 9:05", "2030-01-02T09:05:00Z"),
            ("24 Dec 2030", "2030-12-24T00:00:00Z"),
            ("Tuesday, December 24th, 2030", "2030-12-24T00:00:00Z"),
            ("Tue, 24 Dec 2030 18:00:00 +0100", "2030-12-24T17:00:00Z"),
            ("24 Sept 2030", "2030-09-24T00:00:00Z"),
            ("Dec. 24, 2030", "2030-12-24T00:00:00Z"),
            ("24. 12. 2030", "2030-12-24T00:00:00Z"),
            ("1 May 2030", "2030-05-01T00:00:00Z"),
            ("01.02.2030 18:30", "2030-02-01T18:30:00Z"),
            ("24/12/2030", "2030-12-24T00:00:00Z"),
            ("12/24/2030 6:30:00 PM", "2030-12-24T18:30:00Z"),
            ("5/5/2030", "2030-05-05T00:00:00Z"),
        ] {
            assert_eq!(
                parse(text, &TimeZone::UTC).map(|it| it.to_string()).as_deref(),
                Ok(expected),
                "{text}"
            );
        }
    }

    #[test]
    fn the_rest_is_refused_with_its_cause() {
        let cause = |text| parse(text, &TimeZone::UTC).unwrap_err().0;
        assert!(
            cause("01/02/2030")
                .ends_with("1 February or 2 January: write 2030-02-01 or 2030-01-02")
        );
        for text in ["24/12/30", "24-Dec-30", "31/02/2030", "24 Dec 2030 18:00 EST"] {
            assert!(cause(text).contains("is not a time"), "{text}");
        }
    }
}
