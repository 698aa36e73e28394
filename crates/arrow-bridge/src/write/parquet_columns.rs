//! The column chunks of one row group, each encoded by us or by the parquet crate.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::ColumnDescPtr;

use super::parquet_pages::{ChunkBytes, ChunkEncoder, Compressor};

/// Some neighbouring fields of the schema, which are encoded together.
pub(super) struct FieldGroup {
    /// The position of its first field in the schema.
    first: usize,
    /// Each field with its Parquet columns.
    fields: Vec<(FieldRef, Vec<ColumnDescPtr>)>,
    properties: WriterPropertiesPtr,
    /// Makes the writers of the fields that have no [`ChunkEncoder`].
    factory: ArrowRowGroupWriterFactory,
}

/// The encoders of one part, for one row group.
pub(super) struct ColumnEncoders {
    first: usize,
    fields: Vec<FieldEncoder>,
    compressor: Compressor,
}

enum FieldEncoder {
    Ours(Box<ChunkEncoder>),
    Crate(Vec<ArrowColumnWriter>),
}

/// A column chunk that waits for its place in the file.
pub(super) enum Chunk {
    Ours(ChunkBytes, ColumnCloseResult),
    Crate(ArrowColumnChunk),
}

impl FieldGroup {
    pub(super) fn new(first: usize, fields: &[FieldRef], properties: &WriterPropertiesPtr) -> Result<Self> {
        let columns = ArrowSchemaConverter::new().convert(&Schema::new(fields))?;
        let mut fields: Vec<_> = fields.iter().map(|field| (Arc::clone(field), Vec::new())).collect();
        for (position, column) in columns.columns().iter().enumerate() {
            fields[columns.get_column_root_idx(position)].1.push(Arc::clone(column));
        }
        let others =
            fields.iter().filter(|(field, columns)| our_encoder(field, columns, properties).is_none());
        let others = Arc::new(Schema::new(others.map(|(field, _)| Arc::clone(field)).collect::<Vec<_>>()));
        let root = ArrowSchemaConverter::new().convert(&others)?.root_schema_ptr();
        let unused = SerializedFileWriter::new(io::sink(), root, Arc::clone(properties))?;
        Ok(Self {
            first,
            fields,
            properties: Arc::clone(properties),
            factory: ArrowRowGroupWriterFactory::new(&unused, others),
        })
    }

    pub(super) fn open(&self, group: usize) -> Result<ColumnEncoders> {
        let mut writers = self.factory.create_column_writers(group)?.into_iter();
        let fields =
            self.fields.iter().map(|(field, columns)| match our_encoder(field, columns, &self.properties) {
                Some(encoder) => FieldEncoder::Ours(Box::new(encoder)),
                None => FieldEncoder::Crate(writers.by_ref().take(columns.len()).collect()),
            });
        Ok(ColumnEncoders { first: self.first, fields: fields.collect(), compressor: Compressor::default() })
    }
}

fn our_encoder(
    field: &FieldRef,
    columns: &[ColumnDescPtr],
    properties: &WriterPropertiesPtr,
) -> Option<ChunkEncoder> {
    ChunkEncoder::new(field, columns.first()?, properties)
}

impl ColumnEncoders {
    pub(super) fn encode(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).skip(self.first);
        for ((field, array), encoder) in columns.zip(&mut self.fields) {
            match encoder {
                FieldEncoder::Ours(encoder) => encoder.write(array, &mut self.compressor)?,
                FieldEncoder::Crate(writers) => {
                    for (leaf, writer) in compute_leaves(field, array)?.iter().zip(writers) {
                        writer.write(leaf)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// About how large the chunks are so far.
    pub(super) fn size(&self) -> usize {
        let size_of = |field: &FieldEncoder| match field {
            FieldEncoder::Ours(encoder) => encoder.size(),
            FieldEncoder::Crate(writers) => {
                writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
            }
        };
        self.fields.iter().map(size_of).sum()
    }

    pub(super) fn close(mut self) -> Result<Vec<Chunk>> {
        let mut chunks = Vec::new();
        for field in self.fields {
            match field {
                FieldEncoder::Ours(encoder) => {
                    let (bytes, closed) = encoder.close(&mut self.compressor)?;
                    chunks.push(Chunk::Ours(bytes, closed));
                }
                FieldEncoder::Crate(writers) => {
                    for writer in writers {
                        chunks.push(Chunk::Crate(writer.close()?));
                    }
                }
            }
        }
        Ok(chunks)
    }
}

impl Chunk {
    pub(super) fn append_to<W: Write + Send>(
        self,
        group: &mut SerializedRowGroupWriter<'_, W>,
    ) -> Result<()> {
        match self {
            Self::Ours(bytes, closed) => group.append_column(&bytes, closed),
            Self::Crate(chunk) => chunk.append_to_row_group(group),
        }
    }
}
