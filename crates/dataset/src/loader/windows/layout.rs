//! Binds a [`Window`] to a schema: the fields of a sample, and where the values of each come from.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use tfarrow_bridge::nested::{Column, item_of, members_of};
use tfarrow_bridge::type_name;

use super::Window;
use super::offsets::Offsets;
use crate::loader::lists::is_list;
use crate::loader::patterns::{has_prefix, matches_of, spell_out};
use crate::plan::{Named, names_in};
use crate::{Error, Result};

/// How many names a hint lists.
const SHOWN_NAMES: usize = 20;

/// A column of the samples, or a member of one.
#[derive(Debug)]
pub(super) struct Output {
    pub(super) field: FieldRef,
    pub(super) origin: Origin,
}

#[derive(Debug)]
pub(super) enum Origin {
    /// This column of the episode's row, whole.
    Row(usize),
    Steps(Steps),
    /// Whether each of these steps is real.
    Mask(Offsets),
    /// The members of a step, where they differ in their offsets.
    Members(Vec<Output>),
}

/// Some steps of a list, or of one member of its structs.
#[derive(Debug)]
pub(super) struct Steps {
    pub(super) column: usize,
    /// The positions of the members that lead from the list's items to the values, outermost first.
    pub(super) members: Vec<usize>,
    pub(super) offsets: Offsets,
    /// The names that lead to the values in a batch of samples.
    pub(super) path: Vec<String>,
    /// The names that lead to their mask, if the window is padded.
    pub(super) mask_path: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Layout {
    /// The columns of the rows that have the steps.
    pub(super) lists: Vec<usize>,
    pub(super) outputs: Vec<Output>,
}

impl Layout {
    pub(super) fn new(schema: &Schema, window: &Window) -> Result<Self> {
        let columns = spell_out_columns(schema, &window.columns);
        let lists = find_lists(schema, &columns)?;
        let offsets = spell_out(schema, "offsets", &window.offsets, |named| lists.contains(&named.column))?;
        let window = &Window { columns, offsets, ..*window };
        let mut binder = Binder { window, known: BTreeSet::new() };
        // Each of the window's lists has a mask, and so has each name with offsets that stands for whole columns.
        let names: BTreeSet<_> = window.columns.iter().chain(window.offsets.keys()).collect();
        let last_column_of = |name: &str| {
            lists
                .iter()
                .copied()
                .filter(|&column| stands_for(schema, name, schema.field(column).name()))
                .max()
        };
        let masks: Vec<_> = names.into_iter().map(|name| (name, last_column_of(name))).collect();
        let offsets_of = |column: &str| {
            // Names that stand for one column start alike, so the last in their order is the longest.
            let own = window.offsets.iter().rfind(|(name, _)| stands_for(schema, name, column));
            own.map_or_else(|| Offsets::consecutive(window.steps), |(_, offsets)| Offsets::listed(offsets))
        };

        let mut outputs = Vec::new();
        for (column, field) in schema.fields().iter().enumerate() {
            let mask = masks.iter().rfind(|(name, _)| stands_for(schema, name, field.name()));
            let Some((masked, _)) = mask.filter(|_| lists.contains(&column)) else {
                outputs.push(Output { field: Arc::clone(field), origin: Origin::Row(column) });
                continue;
            };
            let steps = Steps {
                column,
                members: Vec::new(),
                offsets: offsets_of(field.name()),
                path: vec![field.name().clone()],
                mask_path: vec![mask_name(masked)],
            };
            outputs.push(binder.bind(field, steps)?);
            for (name, _) in masks.iter().rev().filter(|(_, last)| *last == Some(column)) {
                binder.known.insert(name.to_string());
                outputs.extend(binder.mask(name, offsets_of(name), schema.fields())?);
            }
        }
        binder.refuse_unknown_offsets()?;
        Ok(Self { lists, outputs })
    }

    /// All the values that are taken from steps, at any depth.
    pub(super) fn steps(&self) -> Vec<&Steps> {
        let mut found = Vec::new();
        let mut waiting: Vec<_> = self.outputs.iter().collect();
        while let Some(output) = waiting.pop() {
            match &output.origin {
                Origin::Steps(steps) => found.push(steps),
                Origin::Members(members) => waiting.extend(members),
                Origin::Row(_) | Origin::Mask(_) => {}
            }
        }
        found
    }
}

pub(super) fn fields_of(outputs: &[Output]) -> Fields {
    outputs.iter().map(|output| Arc::clone(&output.field)).collect()
}

fn is_below(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'))
}

/// A list whose members have been chosen as columns, such as `steps.action`, or were stored as `steps/action`,
/// stands for those.
fn stands_for(schema: &Schema, name: &str, column: &str) -> bool {
    name == column || (has_prefix(column, name) && schema.fields().find(name).is_none())
}

fn mask_name(name: &str) -> String {
    format!("{name}_mask")
}

/// `names` with the lists that each pattern matches. One that matches members stands for their whole list.
fn spell_out_columns(schema: &Schema, names: &[String]) -> Vec<String> {
    let field_of = |named: &Named| schema.field(named.column);
    let spelled_out = |name: &String| match matches_of(schema, name, |named| is_list(field_of(named))) {
        Some(found) => found.iter().map(|named| field_of(named).name().clone()).collect(),
        None => vec![name.clone()],
    };
    names.iter().flat_map(spelled_out).collect()
}

/// The columns that a window's `names` stand for.
fn find_lists(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let mut lists = Vec::new();
    for name in names {
        let found_before = lists.len();
        for (column, field) in schema.fields().iter().enumerate() {
            if !stands_for(schema, name, field.name()) {
                continue;
            }
            if !is_list(field) {
                return Err(Error::usage(format!(
                    "a window is over a list, and {:?} is {}",
                    field.name(),
                    type_name(field.data_type())
                )));
            }
            lists.push(column);
        }
        if lists.len() == found_before {
            return Err(Error::unknown_column(name.clone(), names_in(schema)));
        }
    }
    Ok(lists)
}

/// The field that `member` of the structs in `lists` would have as a column of its own.
fn lists_of_member(lists: &FieldRef, member: &Field) -> Result<FieldRef> {
    let field = Column::empty(lists).member(member.name())?.field;
    // Gathered values have the member's very type, whatever taking it out does to the metadata inside it.
    let item = item_field(&field).as_ref().clone().with_data_type(member.data_type().clone());
    Ok(Arc::new(field.as_ref().clone().with_data_type(DataType::LargeList(item.into()))))
}

pub(super) fn item_field(lists: &Field) -> &FieldRef {
    item_of(lists.data_type()).expect("steps are the items of a list")
}

struct Binder<'a> {
    window: &'a Window,
    /// The names that could have had offsets, as far as the binder has looked.
    known: BTreeSet<String>,
}

impl Binder<'_> {
    /// What becomes of `lists`: lists of a fixed size, or a struct of those if a member has its own offsets.
    fn bind(&mut self, lists: &FieldRef, steps: Steps) -> Result<Output> {
        let name = steps.path.join(".");
        self.known.insert(name.clone());
        let item = item_field(lists);
        let with_type = |data_type| lists.as_ref().clone().with_data_type(data_type).with_nullable(true);
        let inner_name = self.window.offsets.keys().find(|inner| is_below(inner, &name));
        match (item.data_type(), inner_name) {
            (DataType::Struct(members), Some(_)) => {
                let members = self.bind_members(lists, members, &steps)?;
                let field = with_type(DataType::Struct(fields_of(&members)));
                Ok(Output { field: field.into(), origin: Origin::Members(members) })
            }
            (other, Some(inner)) if !members_of(other).is_empty() => Err(Error::usage(format!(
                "{inner:?} cannot have offsets of its own, since {name:?} is a list in each step"
            ))
            .with_hint(format!("give the offsets to {name:?}, or choose its members with `columns`"))),
            _ => {
                let field =
                    with_type(DataType::FixedSizeList(Arc::clone(item), steps.offsets.count() as i32));
                Ok(Output { field: field.into(), origin: Origin::Steps(steps) })
            }
        }
    }

    /// The `members` of the structs in `lists`, each followed by its mask if it has offsets of its own.
    fn bind_members(&mut self, lists: &FieldRef, members: &Fields, outer: &Steps) -> Result<Vec<Output>> {
        let path_to = |name: String| [outer.path.clone(), vec![name]].concat();
        let mut outputs = Vec::new();
        for (position, member) in members.iter().enumerate() {
            let mut steps = Steps {
                column: outer.column,
                members: [outer.members.clone(), vec![position]].concat(),
                offsets: outer.offsets.clone(),
                path: path_to(member.name().clone()),
                mask_path: outer.mask_path.clone(),
            };
            let mut mask = None;
            if let Some(offsets) = self.window.offsets.get(&steps.path.join(".")) {
                steps.offsets = Offsets::listed(offsets);
                steps.mask_path = path_to(mask_name(member.name()));
                mask = self.mask(member.name(), steps.offsets.clone(), members)?;
            }
            outputs.push(self.bind(&lists_of_member(lists, member)?, steps)?);
            outputs.extend(mask);
        }
        Ok(outputs)
    }

    /// The mask of `name` among its `siblings`, if the window is padded.
    fn mask(&self, name: &str, offsets: Offsets, siblings: &Fields) -> Result<Option<Output>> {
        if self.window.pad.is_none() {
            return Ok(None);
        }
        let own_name = mask_name(name);
        if siblings.find(&own_name).is_some() {
            return Err(Error::usage(format!(
                "the mask of {name:?} would take the name of {own_name:?}, which the data has"
            ))
            .with_hint("rename that one, or leave it out"));
        }
        let item = Field::new_list_field(DataType::Boolean, true);
        let field = Field::new(own_name, DataType::FixedSizeList(item.into(), offsets.count() as i32), true);
        Ok(Some(Output { field: field.into(), origin: Origin::Mask(offsets) }))
    }

    fn refuse_unknown_offsets(&self) -> Result<()> {
        let Some(unknown) = self.window.offsets.keys().find(|name| !self.known.contains(*name)) else {
            return Ok(());
        };
        let known: Vec<_> = self.known.iter().take(SHOWN_NAMES).map(|name| format!("{name:?}")).collect();
        Err(Error::usage(format!(
            "`offsets` names {unknown:?}, which is neither a list of the window nor a member of one"
        ))
        .with_hint(format!("among those are {}", known.join(", "))))
    }
}
