//! Cleans up text that was pasted from a web page, a mail, a chat or a spreadsheet.

/// Zero-width characters, the soft hyphen, and the marks that set the direction of text.
pub fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || is_invisible(c)
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// The form in which tags and searches are compared, so that case does not matter. The database's
/// `hopd_fold` does the same. Greek has a second small sigma for the end of a word.
pub fn fold(text: &str) -> String {
    text.to_lowercase().replace('ς', "σ")
}

/// Parses an integer, also in the forms that spreadsheets write: `301.0`, `301,00`, `3.01E+02`, or
/// `1,000` with a comma, an apostrophe or a space between the groups. `1.000` is refused, since it
/// means one in some locales and a thousand in others.
pub fn whole_number(text: &str) -> Option<i64> {
    let ungrouped = || {
        let mut groups = text.split(|c: char| c == ',' || c == '\'' || c.is_whitespace());
        let first = groups.next().filter(|it| (1..=3).contains(&it.len()))?;
        let digits =
            groups.try_fold(first.to_owned(), |all, it| (it.len() == 3).then(|| all + it))?;
        digits.parse().ok()
    };
    let decimal = || {
        let number: f64 = text.replace(',', ".").parse().ok()?;
        let is_ambiguous = text.rsplit_once('.').is_some_and(|(_, it)| it == "000");
        (number.fract() == 0.0 && number.abs() < 1e15 && !is_ambiguous).then_some(number as i64)
    };
    text.parse().ok().or_else(ungrouped).or_else(decimal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_as_spreadsheets_write_them() {
        for text in ["1000", "1000.0", "1000,00", "1,000", "1 000", "1'000", "1.00E+03"] {
            assert_eq!(whole_number(text), Some(1000), "{text}");
        }
        for text in ["1.000", "1.5", "1,5", "NaN", "inf", ""] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }
}
