//! Finds what each column and member is to Hugging Face.

use ::infer::MatcherType;
use arrow::array::Array;
use arrow::datatypes::{DataType, Field, FieldRef};

use crate::children::inside_lists;
use crate::meaning::huggingface::ARRAY;
use crate::media::media;
use crate::nested::{Column, members_of};
use crate::scalars::Scalars;
use crate::{Details, Error, Marks, Meaning, type_name};

/// `datasets` wants a name for each class, so no more classes than this get their numbers as names.
const MOST_UNNAMED_CLASSES: u64 = 100_000;

/// A column or a member.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) name: String,
    dotted: String,
    pub(super) role: Role,
    pub(super) meaning: Option<Meaning>,
    pub(super) details: Details,
    /// Whether a value has been met that the role does not allow.
    has_misfit: bool,
    pub(super) members: Vec<Part>,
}

/// What the values inside a part's lists are.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Role {
    Plain,
    /// Bytes that nothing is declared of, until the survey ends.
    Unknown(Census),
    Images,
    /// Sound files, with their rate if that is declared.
    Sounds(Option<u32>),
    /// The paths of a neighbour's files, which are stored with those.
    Paths,
    Samples(u32),
    Labels(Vec<String>),
    /// `Array2D` to `Array5D`, which take this many of our levels of lists.
    Array {
        shape: Vec<Option<u64>>,
        lists: usize,
    },
    Translation,
    /// A feature that we have no word for, as its JSON. Its values are stored as they were read.
    Foreign(String),
}

/// How many values are of each sort.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Census {
    images: u64,
    sounds: u64,
    all: u64,
}

impl Part {
    /// A part for each of `fields`, whose dotted paths start with `prefix`.
    pub(super) fn all_of(fields: &[FieldRef], prefix: &str) -> Vec<Self> {
        let mut parts: Vec<_> = fields.iter().map(|field| Self::new(field, prefix)).collect();
        for (position, field) in fields.iter().enumerate() {
            let Some(owner) = &parts[position].details.path_of else { continue };
            let Some(owner) = parts.iter().position(|part| part.name == *owner) else { continue };
            let (depth, leaf) = inside_lists(field.data_type());
            let is_first =
                |other: &Self| other.role != Role::Paths || other.details != parts[position].details;
            if matches!(parts[owner].role, Role::Images | Role::Sounds(_))
                && inside_lists(fields[owner].data_type()).0 == depth
                && type_name(leaf) == "string"
                && parts.iter().all(is_first)
            {
                parts[position].role = Role::Paths;
            }
        }
        parts
    }

    fn new(field: &Field, prefix: &str) -> Self {
        let dotted = format!("{prefix}{}", field.name());
        let marks = Marks::of(field);
        let role = Role::declared(&marks, field.data_type());
        let members = if role == Role::Plain { members_of(field.data_type()) } else { &[] };
        Self {
            name: field.name().clone(),
            members: Self::all_of(members, &format!("{dotted}.")),
            dotted,
            role,
            meaning: marks.meaning,
            details: marks.details,
            has_misfit: false,
        }
    }

    /// The one of `parts`, or of their members, that has this dotted path.
    pub(super) fn find<'a>(parts: &'a [Self], dotted: &str) -> Option<&'a Self> {
        parts
            .iter()
            .find_map(|part| (part.dotted == dotted).then_some(part).or(Self::find(&part.members, dotted)))
    }

    pub(super) fn keep_only_labels(&mut self) {
        if !matches!(self.role, Role::Labels(_)) {
            self.role = Role::Plain;
        }
        for member in &mut self.members {
            member.keep_only_labels();
        }
    }

    pub(super) fn observe(&mut self, column: &Column) -> Result<(), Error> {
        for member in &mut self.members {
            member.observe(&column.member(&member.name)?)?;
        }
        if !matches!(self.role, Role::Unknown(_) | Role::Labels(_) | Role::Samples(_)) {
            return Ok(());
        }
        let fits = match (&mut self.role, Scalars::of(&column.flatten()?.1)?) {
            (Role::Unknown(census), Scalars::Bytes(files)) => {
                for file in files.iter().flatten().filter(|file| !file.is_empty()) {
                    let sort = media(file).map(|(sort, _)| sort);
                    census.images += u64::from(sort == Some(MatcherType::Image));
                    census.sounds += u64::from(sort == Some(MatcherType::Audio));
                    census.all += 1;
                }
                true
            }
            // An index of -1 stands for a label that is withheld.
            (Role::Labels(names), Scalars::Integers(indices)) => {
                indices.iter().flatten().all(|index| (-1..names.len() as i64).contains(&index))
            }
            (Role::Samples(_), Scalars::Integers(samples)) => {
                samples.null_count() == 0 && samples.values().iter().all(|&own| i16::try_from(own).is_ok())
            }
            (Role::Samples(_), Scalars::Singles(samples)) => samples.null_count() == 0,
            _ => false,
        };
        self.has_misfit |= !fits;
        Ok(())
    }

    /// Decides the role once all values have been seen.
    pub(super) fn settle(&mut self, warnings: &mut Vec<String>) {
        for member in &mut self.members {
            member.settle(warnings);
        }
        let name = &self.dotted;
        match self.role {
            Role::Unknown(Census { images, sounds, all }) => {
                let (role, files, count) = if images >= sounds {
                    (Role::Images, "images", images)
                } else {
                    (Role::Sounds(None), "sounds", sounds)
                };
                let are_most = 2 * count > all;
                // A few of many raw values can start as a file does by chance.
                if count < all && 10 * count >= all {
                    let outcome = if are_most {
                        format!("it loads as {files}, and the other values may fail to decode")
                    } else {
                        "it loads as plain bytes".to_owned()
                    };
                    warnings.push(format!("{count} of the {all} values of {name:?} are {files}: {outcome}"));
                }
                self.role = if are_most { role } else { Role::Plain };
            }
            Role::Labels(_) if self.has_misfit => {
                warnings.push(format!(
                    "{name:?} has a number that is none of its classes, so it loads as numbers"
                ));
                self.role = Role::Plain;
                self.meaning = None;
            }
            Role::Samples(_) if self.has_misfit => {
                warnings.push(format!("{name:?} has samples that WAV cannot hold, so it loads as numbers"));
                self.role = Role::Plain;
            }
            _ => {}
        }
    }
}

impl Role {
    fn declared(marks: &Marks, data_type: &DataType) -> Self {
        let Details { kind, shape, huggingface, .. } = &marks.details;
        let (depth, leaf) = inside_lists(data_type);
        let lists = marks.lists_in_a_value();
        let is_text = |member: &FieldRef| type_name(member.data_type()) == "string";
        match (&marks.meaning, kind.as_deref(), leaf) {
            (Some(Meaning::Image | Meaning::Video), ..) => Self::Images,
            (Some(Meaning::Audio(rate)), ..) => Self::Sounds(*rate),
            (Some(Meaning::Samples(rate)), ..) if lists == 1 => Self::Samples(*rate),
            (Some(Meaning::Labels(names)), ..) => Self::Labels(names.clone()),
            (Some(Meaning::Classes(Some(count @ 1..=MOST_UNNAMED_CLASSES))), ..) => {
                Self::Labels((0..*count).map(|class| class.to_string()).collect())
            }
            (None, Some(ARRAY), _) if (1..=depth).contains(&lists) && !leaf.is_nested() => {
                Self::Array { shape: shape.clone().unwrap_or_default(), lists }
            }
            (None, Some("Translation"), DataType::Struct(members)) if members.iter().all(is_text) => {
                Self::Translation
            }
            _ => match huggingface
                .as_ref()
                .filter(|json| serde_json::from_str::<serde_json::Value>(json).is_ok())
            {
                Some(json) => Self::Foreign(json.clone()),
                None if type_name(leaf) == "binary" => Self::Unknown(Census::default()),
                None => Self::Plain,
            },
        }
    }
}
