//! What a schema asks of a column's values, besides their type.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

/// docs/reference/validating.md says what each means.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) presence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_present: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_step_length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_step_length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) values: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) values_share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) allow_nan: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) allow_infinity: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_unique: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_unique: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_drift: Option<f64>,
    #[serde(skip)]
    pub(crate) tfx: TfxRules,
}

/// What only a TFX schema can ask of a feature.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TfxRules {
    /// A feature with a fixed shape is in every record, unless it is in none.
    pub(crate) is_all_or_none: bool,
    /// The chosen environment, if no record may have the feature there.
    pub(crate) excluded_from: Option<String>,
    pub(crate) text_holds: Option<TextHolds>,
    /// The least share of its values that are images which TensorFlow can decode.
    pub(crate) image_share: Option<f64>,
    pub(crate) max_image_bytes: Option<u64>,
    pub(crate) comparators: Comparators,
}

/// The numbers that a feature's byte strings have to spell.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TextHolds {
    Integers,
    Floats,
}

/// Thresholds for the measures of a feature's values, in which its absence does not count.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Comparators {
    pub(crate) l_infinity: Option<f64>,
    pub(crate) jensen_shannon: Option<f64>,
    pub(crate) count_difference: Option<f64>,
}

/// What a schema asks of the number of rows, and of its ratio to that of the table which it is compared with.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RowRules {
    pub(crate) min: Option<u64>,
    pub(crate) max: Option<u64>,
    pub(crate) min_ratio: Option<f64>,
    pub(crate) max_ratio: Option<f64>,
}

impl Rules {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses what no data could meet, and what is likely a percentage.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let is_reversed =
            |min: Option<u64>, max: Option<u64>| min.zip(max).is_some_and(|(min, max)| min > max);
        let bound = |number: &Option<Number>| number.as_ref().and_then(Number::as_f64);
        if self.presence.iter().chain(&self.values_share).any(|share| !(0.0..=1.0).contains(share)) {
            Err("a share is from 0 to 1")
        } else if self.max_drift.is_some_and(|bound| !(0.0..=1.0).contains(&bound)) {
            Err("`max_drift` is from 0 to 1, as both measures are")
        } else if is_reversed(self.min_length, self.max_length)
            || is_reversed(self.min_unique, self.max_unique)
            || is_reversed(self.min_step_length, self.max_step_length)
            || bound(&self.min).zip(bound(&self.max)).is_some_and(|(min, max)| min > max)
        {
            Err("a minimum is greater than its maximum")
        } else if self
            .values
            .iter()
            .flatten()
            .any(|value| value.is_array() || value.is_object() || value.is_null())
        {
            Err("`values` has text, numbers and booleans only")
        } else {
            Ok(())
        }
    }
}
