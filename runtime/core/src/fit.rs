//! Whether a request can ever run on a back end.

use crate::{Capabilities, Refusal, Request, Rows, Tokens};

impl Capabilities {
    /// Checks that `request` could run with the back end to itself. Returns its longest answer.
    pub fn fit(&self, request: &Request) -> Result<Tokens, Refusal> {
        let most = self.fit_lengths(request)?;
        if let Some((setting, must_be)) = request.sampling.fault() {
            return Err(Refusal::BadSetting { setting, must_be });
        }
        let vocabulary = self.vocabulary;
        if let Some(at) = request.prompt.iter().position(|&id| id >= vocabulary) {
            let (id, position) = (request.prompt[at], Tokens::of(at));
            return Err(Refusal::UnknownToken { id, position, vocabulary });
        }
        self.fit_pictures(request)?;
        Ok(most)
    }

    fn fit_lengths(&self, request: &Request) -> Result<Tokens, Refusal> {
        let (prompt, answer) = (request.prompt_len(), request.max_tokens.unwrap_or(Tokens(1)));
        let (context, pool) = (self.context, self.pool());
        // The last token of an answer is never read, and so needs no room in the pool.
        let (in_context, in_pool) = (context - prompt, pool - (prompt - Tokens(1)));
        if prompt == Tokens::ZERO {
            Err(Refusal::EmptyPrompt)
        } else if answer == Tokens::ZERO {
            Err(Refusal::BadSetting { setting: "max_tokens", must_be: "1 or more" })
        } else if answer > in_context {
            Err(Refusal::PastContext { prompt, answer, context })
        } else if answer > in_pool {
            Err(Refusal::PastPool { prompt, answer, pool })
        } else {
            Ok(request.max_tokens.unwrap_or(in_context.min(in_pool)))
        }
    }

    fn fit_pictures(&self, request: &Request) -> Result<(), Refusal> {
        let (mut free_from, largest_chunk) = (Tokens::ZERO, self.largest_chunk());
        for (index, picture) in request.pictures.iter().enumerate() {
            let (positions, rows) = (picture.positions(), picture.rows);
            if self.picture_row.is_none() {
                return Err(Refusal::NoPictures);
            }
            if rows == Rows::ZERO
                || positions.start < free_from
                || positions.end > request.prompt_len()
            {
                return Err(Refusal::MisplacedPicture { index });
            }
            if self.whole_pictures && rows > largest_chunk {
                return Err(Refusal::PictureTooTall { index, rows, largest_chunk });
            }
            free_from = positions.end;
        }
        Ok(())
    }
}
