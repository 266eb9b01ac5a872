//! A macro that writes builder methods, for public structs that may gain fields.

/// Defines a builder method for each field. `as Some` wraps the value after converting it.
macro_rules! setters {
    ($($field:ident: $value:ty $(as $wrap:ident)?),* $(,)?) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        #[must_use]
        pub fn $field(mut self, $field: $value) -> Self {
            self.$field = $($wrap)?($field.into());
            self
        }
    )*};
}

pub(crate) use setters;
