//! Where a request's rows lie in time, height and width, for multimodal rope.

use std::ops::Range;

use crate::{Picture, Request, Tokens};

impl Request {
    /// The coordinates in time, height and width of the rows at `positions`, which may reach into
    /// the answer.
    ///
    /// All three count up together along text. The rows of a picture that has
    /// [`columns`](Picture#structfield.columns) all have the time at which it starts, and add their
    /// line and their column to that. The text after it goes on from the picture's longer side.
    pub fn coordinates(&self, positions: Range<Tokens>) -> impl Iterator<Item = [u32; 3]> {
        let with_columns = |picture| Some((picture, Picture::width(picture)?));
        let mut pictures = self.pictures.iter().filter_map(with_columns).peekable();
        // How far the coordinates lag behind the position, because of the pictures so far.
        let mut lag = 0;
        (positions.start.0..positions.end.0).map(move |position| {
            while let Some((past, width)) =
                pictures.next_if(|it| it.0.positions().end.0 <= position)
            {
                lag += past.rows.0 - width.max(past.rows.0.div_ceil(width));
            }
            match pictures.peek().filter(|(picture, _)| picture.at.0 <= position) {
                Some(&(picture, width)) => {
                    let (start, row) = (picture.at.0 - lag, position - picture.at.0);
                    [start, start + row / width, start + row % width]
                }
                None => [position - lag; 3],
            }
        })
    }
}

impl Picture {
    /// How many columns the picture's rows take up, if it has columns and rows.
    fn width(&self) -> Option<u32> {
        self.columns.map(|columns| columns.get().min(self.rows.0)).filter(|&width| width > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;
    use crate::Rows;

    #[test]
    fn text_goes_on_from_a_pictures_longer_side_wherever_the_rows_are_cut() {
        let mut request = Request::new(vec![0; 9]);
        let columns = NonZeroU32::new(2).unwrap();
        request.pictures = vec![Picture::new(Tokens(1), Rows(6), [0; 32]).columns(columns)];
        let picture = [[1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2], [1, 3, 1], [1, 3, 2]];
        let all = [&[[0; 3]][..], &picture, &[[4; 3], [5; 3], [6; 3]]].concat();
        for start in 0..all.len() {
            let rest = request.coordinates(Tokens::of(start)..Tokens::of(all.len()));
            assert_eq!(Vec::from_iter(rest), all[start..]);
        }
    }
}
