//! From tokens to Arrow: first the shapes of the values, then the columns that hold such shapes.

pub(crate) mod choose;
mod column;
pub(crate) mod decoder;
pub(crate) mod layout;
mod scalar;
mod shape;
