//! What users, and the files beside their records, say about those records.

mod extensions;
mod protos;
mod schema_file;
mod text_format;
pub(crate) mod tfds;
mod tfds_marks;
mod tfx;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use protos::ReadImport;
pub use schema_file::{RULES_VERSION, SCHEMA_VERSION, schema_version};
pub use tfds_marks::differing_tfds_feature;

use crate::protobuf::Message;
use crate::types::Spelled;
use crate::{Error, Marks};
use protos::Protos;
use schema_file::SchemaFile;

/// Types, messages and schemas that an [`Inference`](crate::Inference) is to go by.
///
/// Add `.proto` files before anything that names their messages.
///
/// ```
/// let mut declared = tfarrow_bridge::Declarations::default();
/// declared.add_type("id", "uint32")?;
/// declared.add_type("pixels", "raw(uint8[28,28])")?;
/// let inference = tfarrow_bridge::Inference::default().with_declarations(declared);
/// # Ok::<(), tfarrow_bridge::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Declarations {
    protos: Protos,
    types: BTreeMap<String, Spelled>,
    message: Option<Arc<Message>>,
    schema: Option<Arc<SchemaFile>>,
    environment: Option<String>,
    tfds: Option<Arc<tfds::Feature>>,
    /// What TFDS says of the columns, as the members of one.
    tfds_marks: Arc<Marks>,
    steps: Vec<Arc<Step>>,
}

/// One thing that was declared, with all that was read for it. Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    /// A descriptor set that has its imports.
    Protos(Vec<u8>),
    Type(String, String),
    Message(String),
    Schema(Vec<u8>),
    /// `features.json`, and the files beside it by their names.
    Tfds(Vec<u8>, BTreeMap<String, Option<Vec<u8>>>),
    Environment(String),
}

impl Declarations {
    /// Compiles a `.proto` file, or reads a descriptor set. Imports are looked for in `folders`, and
    /// then in the file's own folder and those above it.
    pub fn add_proto(&mut self, file: &Path, folders: &[PathBuf]) -> Result<(), Error> {
        let content = protos::read(file).map_err(Error::Declaration)?;
        let read_import = |path: &Path| path.is_file().then(|| protos::read(path)).transpose();
        self.add_proto_content(file, &content, folders, Rc::new(read_import))
    }

    /// Like [`add_proto`](Self::add_proto), where the caller does the reading, so that paths may be URLs.
    #[doc(hidden)]
    pub fn add_proto_content(
        &mut self,
        file: &Path,
        content: &[u8],
        folders: &[PathBuf],
        read_import: ReadImport,
    ) -> Result<(), Error> {
        let descriptors = self.protos.add(file, content, folders, read_import).map_err(Error::Declaration)?;
        self.steps.push(Step::Protos(descriptors).into());
        Ok(())
    }

    /// Gives a feature a type, written as for `--type`.
    pub fn add_type(&mut self, feature: &str, spelling: &str) -> Result<(), Error> {
        self.types.insert(feature.to_owned(), self.parse_type(spelling).map_err(Error::Declaration)?);
        self.steps.push(Step::Type(feature.to_owned(), spelling.to_owned()).into());
        Ok(())
    }

    /// Takes each record to be this message.
    pub fn set_message(&mut self, name: &str) -> Result<(), Error> {
        self.message = Some(self.protos.message(name).map_err(Error::Declaration)?);
        self.steps.push(Step::Message(name.to_owned()).into());
        Ok(())
    }

    /// Chooses one of the environments of the TFX schema that is set after this.
    pub fn set_environment(&mut self, name: &str) {
        self.environment = Some(name.to_owned());
        self.steps.push(Step::Environment(name.to_owned()).into());
    }

    /// Whether a schema file has been set.
    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }

    /// Whether the schema is of the rows of event logs, which no record holds as they are.
    #[doc(hidden)]
    pub fn is_for_events(&self) -> bool {
        self.schema().is_some_and(|schema| schema.kind == crate::RecordKind::Event)
    }

    /// Whether the schema has rules for this column, or may have some for its members.
    #[doc(hidden)]
    pub fn has_rules_for(&self, name: &str) -> bool {
        let mut columns = self.schema().into_iter().flat_map(|schema| &schema.columns);
        columns.any(|own| own.name == name && !(own.rules.is_empty() && own.columns.is_empty()))
    }

    /// Pins the columns to those of a schema file: tfarrow's own JSON, or TFX's as text or binary.
    pub fn set_schema(&mut self, content: &[u8]) -> Result<(), Error> {
        let schema = SchemaFile::parse(content, self.environment.as_deref()).map_err(Error::Declaration)?;
        if let Some(name) = schema.message.as_ref().filter(|_| self.message.is_none()) {
            self.set_message(name)?;
        }
        self.schema = Some(Arc::new(schema));
        self.steps.push(Step::Schema(content.to_vec()).into());
        Ok(())
    }

    /// Takes the records to be those that a TFDS `features.json` describes. `read` gives the content
    /// of a file beside that one, if it exists.
    pub fn set_tfds<E: From<Error>>(
        &mut self,
        features: &[u8],
        mut read: impl FnMut(&str) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        let json = serde_json::from_str(&to_text(features).map_err(Error::Declaration)?);
        let json = json.map_err(|error| Error::Declaration(error.to_string()))?;
        let mut root = tfds::Feature::parse(&json);
        let mut files = BTreeMap::new();
        root.load_names("", &mut |name| {
            let in_file = |problem| E::from(Error::Declaration(format!("{name}: {problem}")));
            let content = files.entry(name.to_owned()).insert_entry(read(name)?);
            content.get().as_deref().map(|content| to_text(content).map_err(in_file)).transpose()
        })?;
        self.tfds_marks = Arc::new(tfds_marks::of_columns(&json, &root));
        self.tfds = Some(Arc::new(root));
        self.steps.push(Step::Tfds(features.to_vec(), files).into());
        Ok(())
    }

    /// What another process needs to declare the same, with none of the files at hand.
    #[doc(hidden)]
    pub fn steps(&self) -> Vec<Step> {
        self.steps.iter().map(|step| Step::clone(step)).collect()
    }

    #[doc(hidden)]
    pub fn from_steps(steps: &[Step]) -> Result<Self, Error> {
        let mut declared = Self::default();
        steps.iter().try_for_each(|step| match step {
            Step::Protos(descriptors) => {
                declared.protos.add_compiled(descriptors).map_err(Error::Declaration)
            }
            Step::Type(feature, spelling) => declared.add_type(feature, spelling),
            Step::Message(name) => declared.set_message(name),
            Step::Schema(content) => declared.set_schema(content),
            Step::Environment(name) => {
                declared.set_environment(name);
                Ok(())
            }
            Step::Tfds(features, files) => {
                declared.set_tfds(features, |name| Ok(files.get(name).cloned().flatten()))
            }
        })?;
        Ok(declared)
    }

    /// Where `.proto` files have been added and nothing uses them, takes each record to be their only
    /// message, or fails.
    pub fn settle_message(&mut self) -> Result<(), Error> {
        let in_types = self.types.values().any(|spelled| spelled.to_string().contains("proto("));
        if self.protos.is_empty() || in_types || self.message.is_some() || self.schema.is_some() {
            return Ok(());
        }
        self.set_message(&self.protos.only_message().map_err(Error::Declaration)?)
    }

    /// Whether a TFDS description would be used, were there one.
    pub fn leaves_room_for_tfds(&self) -> bool {
        self.message.is_none() && self.schema().is_none_or(|schema| schema.kind == crate::RecordKind::Tfds)
    }

    pub(crate) fn parse_type(&self, spelling: &str) -> Result<Spelled, String> {
        Spelled::parse(spelling, &|name| self.protos.message(name))
    }

    pub(crate) fn type_of(&self, feature: &str) -> Option<&Spelled> {
        self.types.get(feature)
    }

    pub(crate) fn typed_features(&self) -> impl Iterator<Item = &String> {
        self.types.keys()
    }

    /// What is declared of the columns of records of this `kind`, as the members of one.
    pub(crate) fn marks(&self, kind: crate::RecordKind) -> Marks {
        let mut marks = Marks::default();
        if kind == crate::RecordKind::Tfds {
            marks.members.clone_from(&self.tfds_marks.members);
        } else if let Some(schema) = self.schema() {
            marks.members.extend(schema.columns.iter().map(|column| (column.name.clone(), column.marks())));
        }
        // A type of the user's can give a feature another shape.
        for name in self.types.keys() {
            if let Some(typed) = marks.members.get_mut(name) {
                typed.details = crate::Details::default();
            }
        }
        marks.members.retain(|_, column| !column.is_empty());
        marks
    }

    pub(crate) fn message(&self) -> Option<&Arc<Message>> {
        self.message.as_ref()
    }

    pub(crate) fn schema(&self) -> Option<&SchemaFile> {
        self.schema.as_deref()
    }

    pub(crate) fn tfds(&self) -> Option<&tfds::Feature> {
        self.tfds.as_deref()
    }
}

/// Text in UTF-8, or in whatever its byte order mark says.
fn to_text(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(format!("this is not {} text; save it as UTF-8", encoding.name())),
    }
}
