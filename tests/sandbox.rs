//! A scratch folder to make files and run commands in.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use flate2::write::GzEncoder;
use prost::Message;
use tempfile::TempDir;
use tfarrow_core::RecordWriter;
use tfarrow_core::proto::{Example, Feature};

pub(crate) fn example<const N: usize>(features: [(&str, Feature); N]) -> Vec<u8> {
    Example::from_iter(features).encode_to_vec()
}

pub(crate) fn file_of(payloads: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut writer = RecordWriter::new(Vec::new());
    payloads.into_iter().for_each(|payload| writer.write(&payload).unwrap());
    writer.finish().unwrap()
}

/// The size of each record of [`rows`], for ids below 10.
pub(crate) const ROW_BYTES: usize = 47;

/// Records with an `id`, and a `name` such as `n7`.
pub(crate) fn rows(ids: std::ops::Range<i64>) -> Vec<u8> {
    file_of(
        ids.map(|id| example([("id", Feature::int64s([id])), ("name", Feature::bytes([format!("n{id}")]))])),
    )
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) struct Sandbox(TempDir);

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Sandbox {
    pub(crate) fn with<const N: usize>(files: [(&str, Vec<u8>); N]) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        for (name, bytes) in &files {
            sandbox.write(name, bytes);
        }
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The sorted names in a folder, hidden ones too.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tfarrow"));
        command.args(arguments).current_dir(self.0.path()).env_remove("COLUMNS");
        command.env("TFARROW_CACHE", self.path(".column-cache"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs `tfarrow` with the words of `line`.
    pub(crate) fn run(&self, line: &str) -> Run {
        self.run_with(line, &[])
    }

    /// The same, with further arguments that hold spaces.
    pub(crate) fn run_with(&self, line: &str, more: &[&str]) -> Run {
        Run::of(self.command(&line.split_whitespace().collect::<Vec<_>>()).args(more), Vec::new())
    }

    /// Runs `query`, with its result as CSV.
    pub(crate) fn sql(&self, query: &str) -> Run {
        self.run_with("sql --format csv", &[query])
    }

    /// The same from a file, which may be longer than an argument.
    pub(crate) fn script(&self, statements: &str) -> Run {
        self.write("query.sql", statements.as_bytes());
        self.run("sql -f query.sql --format csv")
    }

    /// The rows of `inputs` as JSON Lines. `inputs` may have options too.
    pub(crate) fn json(&self, inputs: &str) -> Run {
        self.run(&format!("convert {inputs} -o - --format jsonl"))
    }

    /// The ids in `inputs`, in order. `inputs` may have options too.
    pub(crate) fn ids(&self, inputs: &str) -> Vec<i64> {
        let run = self.run(&format!("convert {inputs} --columns id -o - --format csv"));
        run.ok().lines().skip(1).map(|id| id.parse().unwrap()).collect()
    }
}

impl Run {
    pub(crate) fn of(command: &mut Command, stdin: Vec<u8>) -> Self {
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        std::thread::spawn(move || pipe.write_all(&stdin));
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub(crate) fn ok(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub(crate) fn prints(&self, lines: &[&str]) -> &Self {
        assert_eq!(self.ok().lines().collect::<Vec<_>>(), lines);
        self
    }

    /// Asserts that standard error has each of `words`.
    #[track_caller]
    pub(crate) fn says(&self, words: &[&str]) -> &Self {
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in {:?}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub(crate) fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.says(words);
    }
}

/// A length-delimited protobuf field.
pub(crate) fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}

pub(crate) fn varint_field(number: u32, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::uint64::encode(number, &value, &mut bytes);
    bytes
}

/// A file in `tests/fixtures`.
pub(crate) fn fixture(name: &str) -> Vec<u8> {
    fs::read(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)).unwrap()
}
