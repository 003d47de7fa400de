//! Users' files and values to and from the bytes of a WGSL variable. A value is converted or refused,
//! and never reinterpreted.

mod array;
mod form;
mod generate;
mod image;
mod input;
mod json;
mod npy;
mod number;
mod output;

pub use form::Form;
pub use generate::Pattern;
pub use input::{Contents, Input, LargeFile};
pub use output::Output;
