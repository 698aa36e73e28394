//! Every documented item of the first release, by its path and signature.
//!
//! Nothing here is run: the test is that it compiles. Do not edit it to follow a change of the interface.
//! The bridge, Ignite and the optional features of core have a `released.rs` among their own tests.
//! `tfarrow_cli` has no documented items.

#![allow(dead_code, clippy::type_complexity)]

use std::panic::{RefUnwindSafe, UnwindSafe};

/// Each struct has at least these public fields.
macro_rules! fields {
    ($($owner:ty { $($field:ident: $type:ty),* $(,)? })*) => {
        $($(let _: fn($owner) -> $type = |owner| owner.$field;)*)*
    };
}

#[cfg(feature = "cluster")]
mod cluster;
mod core;
mod proto;
mod sql;

/// The auto traits of a type that can be shared between threads.
trait Shared: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shared for T {}

/// Every auto trait.
trait Auto: Shared + UnwindSafe + RefUnwindSafe {}
impl<T: Shared + UnwindSafe + RefUnwindSafe> Auto for T {}
