//! Small things that every other module may use. They use none of those.

pub(crate) mod broken_images;
pub(crate) mod budget;
pub(crate) mod error;
pub(crate) mod notice;
pub(crate) mod options;
pub(crate) mod parallel;
pub(crate) mod portable;
pub(crate) mod suggest;
