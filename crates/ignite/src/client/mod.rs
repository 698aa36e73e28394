//! As much of the thin-client protocol as a scan needs.

pub(crate) mod address;
pub(crate) mod connection;
pub(crate) mod cursor;
mod handshake;
mod socket;
mod tls;
