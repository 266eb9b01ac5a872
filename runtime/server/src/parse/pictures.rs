//! Takes pictures out of a body. The server fetches no URL, so each comes as base64.

use data_url::{DataUrl, forgiving_base64};
use laneway_text::{Part, PictureFile};

use super::Fields;
use super::values::{Field, must_be};
use crate::ApiError;

/// Reads the picture in the field `name`, a `data:` URL. Errors name the picture by the field's
/// path. Its format is detected from its bytes, whatever media type the URL claims.
pub(crate) fn take_url(fields: &mut Fields, name: &str) -> Option<PictureFile> {
    fields.need(name).take_with(name, |url, path| {
        let url = String::read(url, path)?;
        let url = DataUrl::process(&url).map_err(|_| {
            must_be(path, "a URL like data:image/png;base64,...: this server fetches nothing")
        })?;
        file(url.decode_to_vec().map(|(bytes, _)| bytes), path)
    })
}

/// Reads the picture in the field `name`, which is bare base64.
pub(crate) fn take_base64(fields: &mut Fields, name: &str) -> Option<PictureFile> {
    fields.need(name).take_with(name, |data, path| {
        file(forgiving_base64::decode_to_vec(String::read(data, path)?.as_bytes()), path)
    })
}

fn file(
    decoded: Result<Vec<u8>, forgiving_base64::InvalidBase64>,
    path: &str,
) -> Result<PictureFile, ApiError> {
    let invalid = |cause| ApiError::field(path, format_args!("is not valid base64: {cause}"));
    decoded.map(|bytes| PictureFile::new(path, bytes)).map_err(invalid)
}

/// Reads a picture as both of OpenAI's protocols have it: a URL in the field `name`, and a `detail`
/// beside it. Once decoded, it is cached for later requests with the same `salt`.
pub(crate) fn take_with_detail(fields: &mut Fields, name: &str, salt: &str) -> Option<Part> {
    let detail = fields.word("detail", &["auto", "low", "high", "original"]);
    let file = take_url(fields, name)?.cached(salt);
    Some(Part::Picture(if detail == Some("low") { file.low_detail() } else { file }))
}
