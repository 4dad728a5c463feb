//! Reads how much a visitor wants a media type, from `Accept` (RFC 9110, 12.5.1).

/// The weight of the most specific range that covers `media_type`, or zero if none does. `*/*`
/// counts only with `counts_any`.
pub fn weight(header: &[u8], media_type: &[u8], counts_any: bool) -> f32 {
    let kind = media_type.split_inclusive(|&byte| byte == b'/').next().unwrap_or_default();
    let ranked = header.split(|&byte| byte == b',').filter_map(|entry| {
        let mut parts = entry.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let specificity = match parts.next()? {
            range if range.eq_ignore_ascii_case(media_type) => 2,
            b"*/*" if counts_any => 0,
            range => {
                range.strip_suffix(b"*").filter(|it| it.eq_ignore_ascii_case(kind)).map(|_| 1)?
            }
        };
        let stated = parts.find_map(|it| it.strip_prefix(b"q=").or(it.strip_prefix(b"Q=")));
        let weight = stated.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        Some((specificity, weight.filter(|it| (0.0..=1.0).contains(it)).unwrap_or(1.0)))
    });
    ranked.reduce(|best, other| if other > best { other } else { best }).map_or(0.0, |it| it.1)
}
