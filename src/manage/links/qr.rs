//! QR codes of short URLs.

use qrcode::{Color, QrCode, render::svg};
use serde::Deserialize;
use url::Url;

use super::{LinkView, show};
use crate::{
    database::Transaction,
    link::{
        Source,
        fields::{Cause, Field, Remark},
        query::QR_MARKER,
    },
    manage::Error,
};

const PIXELS_PER_MODULE: usize = 16;
/// The white margin that the standard asks for, in modules.
const QUIET_ZONE: usize = 4;

#[derive(Debug, Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ImageFormat {
    #[default]
    Svg,
    Png,
}

impl ImageFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Svg => "image/svg+xml",
            Self::Png => "image/png",
        }
    }
}

pub struct QrImage {
    /// What the code says.
    pub url: Url,
    pub bytes: Vec<u8>,
    pub warnings: Vec<Remark>,
}

/// The URL that a stored link's source is visited at. `None` if that needs `public_url`.
pub fn short_url(source: &str, public_url: Option<&Url>) -> Option<Url> {
    let path = source.strip_prefix("https://default").unwrap_or(source);
    let text = if path.starts_with('/') {
        [public_url?.as_str().trim_end_matches('/'), path].concat()
    } else {
        source.to_owned()
    };
    // Browsers would read a backslash as a slash.
    Url::parse(&text.replace('\\', "%5C")).ok()
}

/// `public_url` is where the default domain's links are served.
pub async fn of_link(
    transaction: &Transaction<'_>,
    source: &Source,
    public_url: Option<&Url>,
    format: ImageFormat,
) -> Result<QrImage, Error> {
    let LinkView { row, warnings, .. } = show(transaction, source).await?;
    if row.columns.get(Field::RequireSignature) == true {
        return Err(Error::conflict(format!(
            "{source} opens only with a signature, so its code would not work"
        )));
    }
    let mut url = short_url(&row.source(), public_url)
        .ok_or_else(|| Error::conflict(Cause::NoPublicUrl(source.to_string())))?;
    url.set_query(Some(QR_MARKER));
    let code = QrCode::new(url.as_str())
        .map_err(|_| Error::conflict(format!("{source} is too long for a QR code")))?;
    let bytes = match format {
        ImageFormat::Svg => code.render::<svg::Color>().build().into_bytes(),
        ImageFormat::Png => {
            to_png(&code).expect("the pixels fit the header, and a Vec takes any length")
        }
    };
    Ok(QrImage { url, bytes, warnings })
}

fn to_png(code: &QrCode) -> Result<Vec<u8>, png::EncodingError> {
    let side = (code.width() + 2 * QUIET_ZONE) * PIXELS_PER_MODULE;
    let module = |pixel: usize| {
        (pixel / PIXELS_PER_MODULE).checked_sub(QUIET_ZONE).filter(|&it| it < code.width())
    };
    let is_dark = |x, y| module(x).zip(module(y)).is_some_and(|at| code[at] == Color::Dark);
    // A pixel is one bit, so each byte lies within one module.
    let pixels = (0..side)
        .flat_map(|y| (0..side).step_by(8).map(move |x| if is_dark(x, y) { 0 } else { u8::MAX }));
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, side as u32, side as u32);
    encoder.set_depth(png::BitDepth::One);
    encoder.write_header()?.write_image_data(&Vec::from_iter(pixels))?;
    Ok(bytes)
}
