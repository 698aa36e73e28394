//! Finds the classes and the shapes that a data set declares for the features of its records.

use tfarrow_bridge::{Declarations, Expectations, Inference};

use crate::find::Found;
use crate::source::tfds;
use crate::{Result, Session};

/// What a data set's description comes to.
#[derive(Default)]
pub(super) struct Declared {
    pub(super) expected: Expectations,
    /// It has the description and the sample, as that of a table would. `None` if nothing is described.
    pub(super) inference: Option<Inference>,
}

impl Session {
    /// `sample` has observed some of the records. A description that does not fit them does not end the
    /// inspection, which is how a user finds out what the records do hold.
    pub(super) fn declared(&self, found: &Found, declared: &Declarations, sample: &Inference) -> Declared {
        let options = &self.options;
        let find = || -> Result<Declared> {
            let mut declared = declared.clone();
            let folder = tfds::recognise(found, &mut declared, options, self.monitor())?;
            if folder.is_none() && !declared.has_schema() && options.types.is_empty() {
                return Ok(Declared::default());
            }
            let mut inference = Inference::default().with_kind(options.record).with_declarations(declared);
            inference.add(&sample.observations());
            Ok(Declared { expected: Expectations::of(&inference.finish()?), inference: Some(inference) })
        };
        find().unwrap_or_else(|error| {
            self.monitor().note(format!("the report has no declared classes or shapes: {error}"));
            Declared::default()
        })
    }
}
