//! The `offset size` index files of NVIDIA DALI and the `tfrecord` Python package.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tfarrow_core::Compression;
use tfarrow_core::wire::FRAMING;

use super::{Inputs, Permission, Staging, Supersedes, check_distinct, commit};
use crate::files::{InputFile, Pass, Place, total_size};
use crate::table::to_paths;
use crate::{Error, ErrorKind, Result, Session, parallel};

pub(super) const EXTENSION: &str = "idx";

pub(super) fn name_for(records: &Path) -> PathBuf {
    records.with_added_extension(EXTENSION)
}

/// The name of the file that `name` is the index of, if it is an index's name.
pub(super) fn records_of(name: &Path) -> Option<PathBuf> {
    (name.extension()? == EXTENSION).then(|| name.with_extension(""))
}

/// Passes uncompressed records on, and writes a line for each.
pub(super) struct Indexer<'a> {
    records: &'a mut (dyn Write + Send),
    lines: BufWriter<&'a mut (dyn Write + Send)>,
    written: u64,
    /// Where the next record starts, and what has been seen of its length.
    start: u64,
    length: Vec<u8>,
}

impl<'a> Indexer<'a> {
    pub(super) fn new(records: &'a mut (dyn Write + Send), lines: &'a mut (dyn Write + Send)) -> Self {
        Self { records, lines: BufWriter::new(lines), written: 0, start: 0, length: Vec::new() }
    }
}

impl Write for Indexer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.records.write_all(bytes)?;
        while let Some(rest) = bytes.get((self.start + self.length.len() as u64 - self.written) as usize..) {
            self.length.extend(rest.iter().take(8 - self.length.len()));
            let Ok(length) = self.length[..].try_into() else { break };
            let size = u64::from_le_bytes(length) + FRAMING as u64;
            writeln!(self.lines, "{} {size}", self.start)?;
            self.start += size;
            self.length.clear();
        }
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lines.flush().and_then(|()| self.records.flush())
    }
}

impl Session {
    /// Writes `NAME.idx` for each file of `inputs`, and returns the number of records.
    ///
    /// The indexes go beside the files, or under their relative paths into `folder`. Compressed
    /// files cannot have one.
    pub fn index(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        folder: Option<&Path>,
        overwrite: bool,
    ) -> Result<u64> {
        let (found, monitor) = (self.find_records(&to_paths(inputs))?, self.monitor());
        found.report_missing(monitor)?;
        let folder = folder.map(|folder| Place::parse(folder, self.options.read.anonymous)).transpose()?;
        let name = |file: &Arc<InputFile>| match &folder {
            Some(folder) => Ok((folder.clone(), name_for(&file.relative))),
            None if file.is_pipe() => Err(Error::usage("the index of a pipe needs a folder (`-o`)")),
            None => Ok((file.place().parent(), name_for(file.path.file_name().unwrap_or_default().as_ref()))),
        };
        let places = found.files.iter().map(name).collect::<Result<Vec<_>>>()?;
        let paths: Vec<_> = places.iter().map(|(folder, name)| folder.shown().join(name)).collect();
        check_distinct(&paths, &found.files.iter().map(|file| &**file).collect::<Vec<_>>())?;

        let permission = Permission { overwrite, inputs: Inputs::of(&found.files, &self.options.read) };
        let stage = |same: &[(Place, PathBuf)]| {
            let names: Vec<_> = same.iter().map(|(_, name)| name.clone()).collect();
            let staging = Staging::new(&same[0].0, &names, Supersedes::Nothing, permission.clone(), monitor)?;
            Ok((staging, same.len()))
        };
        let stagings =
            places.chunk_by(|a, b| a.0.shown() == b.0.shown()).map(stage).collect::<Result<Vec<_>>>()?;
        let of_each = stagings.iter().flat_map(|(staging, count)| std::iter::repeat_n(staging, *count));
        let jobs: Vec<_> = of_each.zip(&places).zip(&found.files).collect();
        monitor.start_step(total_size(&found.files));
        let counts = parallel::map(&jobs, self.opener.threads, |((staging, (_, name)), file)| {
            staging
                .write(name, |sink| self.index_file(file, sink).map_err(|error| error.in_file(file.name())))
        })?;
        commit(stagings.into_iter().map(|(staging, _)| staging).collect())?;
        Ok(counts.into_iter().sum())
    }

    fn index_file(&self, file: &InputFile, sink: &mut dyn Write) -> Result<u64> {
        let (options, monitor) = (&self.options.read, self.monitor());
        let (mut records, compression) = file.records(Pass::Final, options, monitor)?;
        if compression != Compression::None {
            let error = Error::query(format!(
                "the file is compressed with {compression}, so no reader can seek in it"
            ));
            return Err(
                error.with_hint("`tfarrow convert --index` writes an uncompressed copy and its index")
            );
        }
        let (mut lines, mut count) = (BufWriter::new(sink), 0);
        loop {
            match records.next_record().map_err(|error| Error::from(error).in_file(file.name())) {
                Ok(None) => return Ok(lines.flush().map(|()| count)?),
                Ok(Some(record)) => {
                    writeln!(lines, "{} {}", record.position.offset, record.payload.len() + FRAMING)?;
                    count += 1;
                }
                Err(error) if error.kind() == ErrorKind::Data && options.skips_damage() => {
                    monitor.skipped(error, records.skip_damage());
                }
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tfarrow_core::{Index, RecordWriter};

    use super::*;

    #[test]
    fn the_lines_do_not_depend_on_how_the_writes_are_cut() {
        let mut writer = RecordWriter::new(Vec::new());
        [0, 5, 300, 0, 1].into_iter().for_each(|size| writer.write(&vec![7; size]).unwrap());
        let file = writer.finish().unwrap();
        for step in 1..=file.len() {
            let (mut copy, mut lines) = (Vec::new(), Vec::new());
            let mut indexer = Indexer::new(&mut copy, &mut lines);
            file.chunks(step).for_each(|chunk| indexer.write_all(chunk).unwrap());
            drop(indexer);
            assert_eq!((&copy, lines), (&file, Index::build(&file[..]).unwrap().to_string().into_bytes()));
        }
    }
}
