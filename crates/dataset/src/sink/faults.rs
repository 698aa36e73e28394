//! Lets a test fail each step of a commit in turn.

use std::cell::Cell;
use std::io;

thread_local! {
    /// How many steps of a commit succeed before one fails.
    pub static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn count_step() -> io::Result<()> {
    let left = STEPS_LEFT.get();
    STEPS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) { Err(io::Error::other("this step was made to fail")) } else { Ok(()) }
}
