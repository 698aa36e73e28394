//! The `tfarrow` binary, run as a user runs it.

mod answers;
mod convert;
mod damage;
mod embedding;
mod events;
mod filters;
mod inputs;
mod members;
mod messages;
mod output;
mod presentation;
mod ranges;
mod ranking;
mod released;
mod sampling;
mod sandbox;
mod schemas;
mod sql;
mod text_inputs;
mod tfds;
mod types;
mod writing;
