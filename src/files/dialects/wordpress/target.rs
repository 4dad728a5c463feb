//! Targets, which may have PHP's references to groups, and shortcodes such as `[lower]…[/lower]`.

use std::sync::LazyLock;

use regex::Regex;

use crate::link::{
    Invalid,
    pattern::{Conversion, Expression, Pattern},
    template::{Encoding, Piece, Template},
};

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let group = r"[$\\][0-9]{1,2}|\$\{[0-9]{1,2}\}";
    let shortcode = r"\[/?(?:lower|upper|dashes|underscores|md5|userid|userlogin|unixtime)\]";
    Regex::new(&format!("{group}|{shortcode}|%user(?:id|login|url)%")).expect("it is a constant")
});
/// The whole match is this group of the pattern, since the text before it has one too.
const MATCH_GROUP: usize = 2;

#[derive(Default)]
pub(super) struct Replacement {
    /// With its shortcodes applied and removed, and each group as `${n}` in the pattern's numbering.
    pub text: String,
    /// For each group in the text, what the shortcodes around it do, from the inside out.
    conversions: Vec<Vec<Conversion>>,
}

impl Replacement {
    /// `groups` is how many the source has, if it is an expression.
    pub fn read(target: &str, groups: Option<usize>) -> Result<Self, Invalid> {
        let (mut whole, mut open, mut copied) = (Self::default(), Vec::new(), 0);
        for token in TOKEN.find_iter(target) {
            whole.push_text(&target[copied..token.start()], &open);
            copied = token.end();
            let token = token.as_str();
            let name = token.trim_matches(|c: char| !c.is_ascii_alphanumeric());
            match (name.parse::<usize>(), groups) {
                (Ok(_), None) => whole.push_text(token, &open),
                // As in PHP, a group that the source lacks is empty.
                (Ok(group), Some(groups)) if group > groups => {}
                (Ok(group), _) => {
                    whole.text += &format!("${{{}}}", MATCH_GROUP + group);
                    whole.conversions.push(open.clone());
                }
                (Err(_), _) => {
                    let unknown = || Invalid::new(token, "is a shortcode that hopd cannot fill in");
                    let conversion = conversion(name).ok_or_else(unknown)?;
                    open.retain(|it| *it != conversion);
                    if !token.starts_with("[/") {
                        open.insert(0, conversion);
                    }
                }
            }
        }
        whole.push_text(&target[copied..], &open);
        Ok(whole)
    }

    fn push_text(&mut self, text: &str, conversions: &[Conversion]) {
        let mut bytes = Vec::from(text);
        for conversion in conversions {
            conversion.apply(&mut bytes);
        }
        self.text += &String::from_utf8_lossy(&bytes);
    }

    /// Makes it the pattern's target, followed by the text after the match. `own` is the source alone.
    pub fn put_in(
        self,
        pattern: Pattern,
        own: &Expression,
        keeps_front: bool,
    ) -> Result<Pattern, Invalid> {
        let front = if keeps_front { "${1}" } else { "" };
        let text = format!("{front}{}${{{}}}", self.text, MATCH_GROUP + own.groups() + 1);
        let group = |text: &str| {
            let (number, _) = text.strip_prefix('{')?.split_once('}')?;
            Some((Piece::capture(number.parse().ok()?), number.len() + 2))
        };
        let target =
            Template::target(&text, ('$', Encoding::HEADER), Some(own), |it| Ok(group(it)))?;
        let groups = target.0.iter().enumerate().filter(|it| matches!(it.1, Piece::Group(..)));
        let conversions = groups.skip(keeps_front.into()).zip(self.conversions);
        let conversions = conversions
            .flat_map(|((at, _), all)| all.into_iter().map(move |it| (at, it)))
            .collect();
        Ok(Pattern { target, conversions, ..pattern })
    }
}

fn conversion(shortcode: &str) -> Option<Conversion> {
    match shortcode {
        "lower" => Some(Conversion::Lower),
        "upper" => Some(Conversion::Upper),
        "dashes" => Some(Conversion::Dashes),
        "underscores" => Some(Conversion::Underscores),
        _ => None,
    }
}
