//! How far the content of records may make tables grow.

/// The most distinct features and feature lists that a data set may have.
pub const MAX_FEATURES: usize = 100_000;
/// The most bytes that one value may grow by when it is decoded.
pub(crate) const VALUE_GROWTH: usize = 256 << 20;
/// The most bytes that one feature or message of one record may grow by.
pub(crate) const RECORD_GROWTH: usize = 2 << 30;
