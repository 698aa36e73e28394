//! Rewrites the bare words of JSON that its parsers refuse or round: `NaN` and `Infinity`, as Python
//! writes them, and integers past `int64`.

use std::io::{self, BufRead, BufReader, Read};

/// Who reads the rewritten text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Only the kind of each value matters, and that it keeps its place in its line.
    Inference,
    /// Arrow's reader parses a string in a column of floats.
    Values,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    InString,
    AfterBackslash,
}

pub(super) struct Words<R> {
    text: BufReader<R>,
    rewriter: Rewriter,
    /// How much of the rewriter's output has been handed on.
    given: usize,
}

struct Rewriter {
    purpose: Purpose,
    state: State,
    /// The bare word that has begun and not ended.
    word: Vec<u8>,
    output: Vec<u8>,
}

impl<R: Read> Words<R> {
    pub(super) fn new(text: R, purpose: Purpose) -> Self {
        let rewriter = Rewriter { purpose, state: State::Outside, word: Vec::new(), output: Vec::new() };
        Self { text: BufReader::with_capacity(64 << 10, text), rewriter, given: 0 }
    }
}

/// Whether `word` is one of the floats that JSON has no number for.
pub(super) fn spells_float(word: &[u8]) -> bool {
    matches!(word, b"NaN" | b"Infinity" | b"-Infinity")
}

fn is_long_integer(word: &[u8]) -> bool {
    let digits = word.strip_prefix(b"-").unwrap_or(word);
    digits.len() >= 19
        && digits.iter().all(u8::is_ascii_digit)
        && str::from_utf8(word).is_ok_and(|word| word.parse::<i64>().is_err())
}

impl Rewriter {
    fn push(&mut self, byte: u8) {
        if self.state == State::Outside {
            if byte.is_ascii_alphanumeric() || b"+-.".contains(&byte) {
                return self.word.push(byte);
            }
            self.end_word();
        }
        self.state = match (self.state, byte) {
            (State::InString, b'\\') => State::AfterBackslash,
            (State::Outside, b'"') | (State::AfterBackslash, _) => State::InString,
            (State::InString, b'"') => State::Outside,
            (state, _) => state,
        };
        self.output.push(byte);
    }

    fn end_word(&mut self) {
        let Self { purpose, word, output, .. } = self;
        let is_special = spells_float(word);
        match purpose {
            _ if !is_special && !is_long_integer(word) => output.extend_from_slice(word),
            Purpose::Values => output.extend_from_slice(&[b"\"", &word[..], b"\""].concat()),
            Purpose::Inference => {
                let stand_in = if is_special { "0.0" } else { "\"\"" };
                output.extend_from_slice(format!("{stand_in:0$}", word.len()).as_bytes());
            }
        }
        word.clear();
    }
}

impl<R: Read> BufRead for Words<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.given == self.rewriter.output.len() {
            self.rewriter.output.clear();
            self.given = 0;
            let input = self.text.fill_buf()?;
            if input.is_empty() {
                self.rewriter.end_word();
                break;
            }
            for &byte in input {
                self.rewriter.push(byte);
            }
            let count = input.len();
            self.text.consume(count);
        }
        Ok(&self.rewriter.output[self.given..])
    }

    fn consume(&mut self, count: usize) {
        self.given += count;
    }
}

impl<R: Read> Read for Words<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
