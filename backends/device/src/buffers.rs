//! The row buffers of a program: the memory that a step's rows pass through.

use std::ops::{Index, IndexMut};

use crate::{Device, HiddenId, OperandId, Program, Result, Rows};

/// Memory for rows of numbers, on a device.
pub trait RowBuffer: Send {
    /// How many rows it holds, and how many numbers are in each.
    fn size(&self) -> (usize, usize);
}

/// One value, such as the buffer itself or its width, for each row buffer of a program. It is
/// indexed by [`HiddenId`] and [`OperandId`].
#[derive(Clone, Debug, Default)]
pub struct Buffers<H, O> {
    /// One for each buffer of hidden states.
    pub hidden: Vec<H>,
    /// One for each buffer of operands.
    pub operands: Vec<O>,
}

/// The row buffers of a program on device `D`. Between two calls of `Queue::run`, the caller may
/// swap any of them for another of the same width.
pub type RowBuffers<D> = Buffers<<D as Device>::Hidden, <D as Device>::Operand>;

impl Program {
    /// Allocates the program's row buffers, for steps of up to `rows`.
    pub fn buffers<D: Device>(&self, device: &D, rows: Rows) -> Result<RowBuffers<D>> {
        let Buffers { hidden, operands } = self.widths();
        let hidden = hidden.iter().map(|&width| device.hidden(rows, width));
        let operands = operands.iter().map(|&width| device.operand(rows, width));
        Ok(Buffers {
            hidden: hidden.collect::<Result<_>>()?,
            operands: operands.collect::<Result<_>>()?,
        })
    }
}

impl<H, O> Buffers<H, O> {
    /// Borrows two operand buffers at once: an operation's input, and its output for writing.
    ///
    /// # Panics
    ///
    /// If they are the same buffer, which a checked program rules out.
    pub fn input_and_output(&mut self, input: OperandId, output: OperandId) -> (&O, &mut O) {
        let both = self.operands.get_disjoint_mut([input.index(), output.index()]);
        let [input, output] = both.expect("an operation's input and output are distinct");
        (input, output)
    }
}

/// Lets an id index the list of its kind of buffer.
macro_rules! index {
    ($($id:ty => $list:ident: $value:ident),*) => {$(
        impl<H, O> Index<$id> for Buffers<H, O> {
            type Output = $value;

            fn index(&self, id: $id) -> &$value {
                &self.$list[id.index()]
            }
        }

        impl<H, O> IndexMut<$id> for Buffers<H, O> {
            fn index_mut(&mut self, id: $id) -> &mut $value {
                &mut self.$list[id.index()]
            }
        }
    )*};
}

index!(HiddenId => hidden: H, OperandId => operands: O);
