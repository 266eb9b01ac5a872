//! Whether a request can ever run on a back end.

use crate::{
    Bytes, Capabilities, Encoder, Picture, PictureContent, PictureFlaw, Refusal, Request, Rows,
    Tokens,
};

impl Capabilities {
    /// Checks that `request` could run with the back end to itself. Returns its longest possible
    /// answer: `max_tokens`, or less if the context or the KV pool fills up first.
    pub fn fit(&self, request: &Request) -> Result<Tokens, Refusal> {
        let most = self.fit_sizes(request)?;
        for (index, picture) in request.pictures.iter().enumerate() {
            if let Some(PictureContent::Rows(numbers)) = &picture.content
                && let Some(at) = numbers.iter().position(|number| !number.is_finite())
            {
                let flaw = PictureFlaw::NotFinite { row: at * picture.rows.get() / numbers.len() };
                return Err(Refusal::BadPicture { index, flaw });
            }
        }
        Ok(most)
    }

    /// The checks of [`fit`](Self::fit), except the scan of pictures for numbers that aren't
    /// finite. That scan is too slow to run inside the driver.
    pub(crate) fn fit_sizes(&self, request: &Request) -> Result<Tokens, Refusal> {
        let most = self.fit_lengths(request)?;
        self.fit_scoring(request)?;
        if let Some((setting, must_be)) = request.sampling.fault() {
            return Err(Refusal::BadSetting { setting, must_be });
        }
        let vocabulary = self.vocabulary;
        // A test of every id is vectorised, and so is far quicker than a search that can stop.
        if request.prompt.iter().fold(false, |any, &id| any | (id >= vocabulary))
            && let Some(at) = request.prompt.iter().position(|&id| id >= vocabulary)
        {
            let (id, position) = (request.prompt[at], Tokens::of(at));
            return Err(Refusal::UnknownToken { id, position, vocabulary });
        }
        self.fit_pictures(request)?;
        Ok(most)
    }

    fn fit_lengths(&self, request: &Request) -> Result<Tokens, Refusal> {
        let (prompt, context, pool) = (request.prompt_len(), self.context, self.pool());
        // The last token of an answer never goes through the model, and so needs no KV page.
        let (in_context, in_pool) = (context - prompt, pool - (prompt - Tokens(1)));
        let (shortest, asked) = (Tokens(1), request.max_tokens.unwrap_or(Tokens::MAX));
        if prompt == Tokens::ZERO {
            Err(Refusal::EmptyPrompt)
        } else if request.only_scores() {
            // The token that such a request draws is thrown away, so its prompt may fill the context.
            let answer = Tokens::ZERO;
            match (prompt > context, prompt > pool) {
                (true, _) => Err(Refusal::PastContext { prompt, answer, context }),
                (_, true) => Err(Refusal::PastPool { prompt, answer, pool }),
                _ => Ok(shortest),
            }
        } else if asked < shortest {
            Err(Refusal::BadSetting { setting: "max_tokens", must_be: "1 or more" })
        } else if in_context < shortest {
            Err(Refusal::PastContext { prompt, answer: shortest, context })
        } else if in_pool < shortest {
            Err(Refusal::PastPool { prompt, answer: shortest, pool })
        } else {
            Ok(asked.min(in_context).min(in_pool))
        }
    }

    fn fit_pictures(&self, request: &Request) -> Result<(), Refusal> {
        let (mut free_from, largest_chunk) = (Tokens::ZERO, self.largest_chunk());
        for (index, picture) in request.pictures.iter().enumerate() {
            let (positions, rows) = (picture.positions(), picture.rows);
            let row = self.picture_row.ok_or(Refusal::NoPictures)?;
            if rows == Rows::ZERO
                || positions.start < free_from
                || positions.end > request.prompt_len()
            {
                return Err(Refusal::MisplacedPicture { index });
            }
            if self.whole_pictures && rows > largest_chunk {
                return Err(Refusal::PictureTooTall { index, rows, largest_chunk });
            }
            self.fit_content(picture, row).map_err(|flaw| Refusal::BadPicture { index, flaw })?;
            free_from = positions.end;
        }
        Ok(())
    }

    fn fit_content(&self, picture: &Picture, row: Bytes) -> Result<(), PictureFlaw> {
        let (found, wanted) = match (&picture.content, &self.encoder) {
            (None, _) if self.needs_content => return Err(PictureFlaw::NoContent),
            (None, _) => return Ok(()),
            (Some(PictureContent::Rows(numbers)), _) => {
                (size_of_val(&**numbers), Bytes(row.0.saturating_mul(picture.rows.0.into())))
            }
            (Some(PictureContent::Tile(_)), None) => return Err(PictureFlaw::NoEncoder),
            (Some(PictureContent::Tile(pixels)), Some(encoder)) => {
                fit_shape(picture, encoder)?;
                (pixels.len(), encoder.pixels(picture.rows))
            }
        };
        let found = Bytes::of(found);
        if found == wanted { Ok(()) } else { Err(PictureFlaw::WrongSize { found, wanted }) }
    }
}

fn fit_shape(picture: &Picture, encoder: &Encoder) -> Result<(), PictureFlaw> {
    let (found, fewest, most) = (picture.rows, encoder.fewest_rows, encoder.rows);
    let has_shape = picture.columns.is_some_and(|columns| found.0.is_multiple_of(columns.get()));
    match encoder.makes(found) {
        false if fewest == most => Err(PictureFlaw::WrongHeight { found, wanted: most }),
        false => Err(PictureFlaw::HeightOutOfRange { found, fewest, most }),
        true if encoder.needs_columns && !has_shape => Err(PictureFlaw::NoShape { rows: found }),
        true => Ok(()),
    }
}
