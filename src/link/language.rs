//! Reads a visitor's language from `Accept-Language`, and matches it against a rule's languages.

/// The language with the highest weight in an `Accept-Language` header, or the first of several
/// that tie. Languages of weight zero (RFC 9110, 12.4.2) and `*` are skipped. Empty if none is
/// left.
pub fn preferred(header: &[u8]) -> &[u8] {
    let (mut best, mut best_weight) = (&[][..], 0.0);
    for entry in header.split(|&byte| byte == b',') {
        let tag = first(entry);
        if tag.is_empty() || tag == b"*" {
            continue;
        }
        match weight(entry) {
            1.0.. => return tag,
            weight if weight > best_weight => (best, best_weight) = (tag, weight),
            _ => {}
        }
    }
    best
}

fn weight(entry: &[u8]) -> f32 {
    let stated = entry.split(|&byte| byte == b'=').nth(1);
    stated.and_then(|it| std::str::from_utf8(it).ok()?.trim().parse().ok()).unwrap_or(1.0)
}

/// The first language of an `Accept-Language`, whatever its weight.
pub fn first(header: &[u8]) -> &[u8] {
    let tag = header.split(|byte| b",;".contains(byte)).next().unwrap_or_default().trim_ascii();
    if primary(tag).len() > 8 { &[] } else { tag }
}

pub fn primary(tag: &[u8]) -> &[u8] {
    subtags(tag).next().unwrap_or_default()
}

fn subtags(tag: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    tag.split(|byte| b"-_".contains(byte))
}

/// Whether a tag that is `listed` in a rule matches the tag that the visitor `sent`. `pt` matches
/// every kind of Portuguese, and `pt-BR` only Brazil's. The visitor's tag may have extra subtags,
/// so `zh-TW` matches `zh-Hant-TW` (RFC 4647, 3.3.2).
pub fn covers(listed: &[u8], sent: &[u8]) -> bool {
    // What follows a subtag of one letter is an extension, and neither a script nor a region.
    let details = subtags(sent).skip(1).take_while(|it| it.len() > 1).chain(implied_script(sent));
    listed.eq_ignore_ascii_case(sent)
        || primary(listed).eq_ignore_ascii_case(primary(sent))
            && subtags(listed)
                .skip(1)
                .all(|wanted| details.clone().any(|it| it.eq_ignore_ascii_case(wanted)))
}

/// Most browsers name Chinese by its region alone, while most sites name it by its script.
fn implied_script(tag: &[u8]) -> Option<&'static [u8]> {
    let is_any = |tags: &[&str]| tags.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(tag));
    if is_any(&["zh-TW", "zh-HK", "zh-MO"]) {
        Some(b"Hant")
    } else {
        is_any(&["zh-CN", "zh-SG"]).then_some(b"Hans")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_weight_wins() {
        for (header, expected) in [
            ("de-CH,de;q=0.9,en;q=0.8", "de-CH"),
            (" de-CH;q=0.1, en", "en"),
            ("en;q=0,de", "de"),
            ("fr; Q=0.5, *, de;q=0.5", "fr"),
            ("en;q=0.000", ""),
            ("notalanguage", ""),
        ] {
            assert_eq!(preferred(header.as_bytes()), expected.as_bytes(), "{header}");
        }
    }
}
