//! Globs, matched the same way on disk and in a bucket.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::{Error, Result};

const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub(super) struct Glob {
    /// The folders before the first wildcard.
    pub(super) root: PathBuf,
    /// The rest, as a whole and part by part up to the first `**`.
    whole: Pattern,
    parts: Vec<Pattern>,
    options: MatchOptions,
}

impl Glob {
    /// `None` if `path` has no wildcard. With `is_local`, folders that exist are taken literally.
    pub(super) fn parse(path: &Path, is_local: bool) -> Result<Option<Self>> {
        let is_fixed = |above: &&Path| {
            !above.to_string_lossy().contains(['*', '?', '[']) || (is_local && above.is_dir())
        };
        let root = path.ancestors().find(is_fixed).unwrap_or(Path::new(""));
        let rest = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy());
        let rest: Vec<_> = rest.collect();
        if rest.is_empty() {
            return Ok(None);
        }
        let compile =
            |text: &str| Pattern::new(text).map_err(|error| Error::query(format!("bad glob: {}", error.msg)));
        let parts =
            rest.iter().take_while(|part| *part != "**").map(|part| compile(part)).collect::<Result<_>>()?;
        Ok(Some(Self { root: root.to_owned(), whole: compile(&rest.join("/"))?, parts, options: AS_A_SHELL }))
    }

    /// The same glob, whose wildcards also match names that start with a dot.
    pub(super) fn with_dotted_names(self) -> Self {
        Self { options: MatchOptions { require_literal_leading_dot: false, ..self.options }, ..self }
    }

    /// Whether `relative` itself matches.
    pub(super) fn matches(&self, relative: &Path) -> bool {
        self.whole.matches_with(&relative.to_string_lossy(), self.options)
    }

    /// Whether `relative` could [match](Self::matches), or anything below it.
    pub(super) fn may_match(&self, relative: &Path) -> bool {
        self.admits(relative)
            && (relative.iter().count() <= self.parts.len() || self.whole.as_str().contains("**"))
    }

    /// Whether it could match one shard of a series and not another.
    pub(super) fn can_tell_numbers_apart(&self) -> bool {
        self.whole.as_str().contains(|c: char| c.is_ascii_digit() || "?[".contains(c))
    }

    /// For each depth, what all the names that match there begin with.
    pub(super) fn fixed_starts(&self) -> Vec<String> {
        let start =
            |part: &Pattern| part.as_str().split(['*', '?', '[']).next().unwrap_or_default().to_owned();
        self.parts.iter().map(start).collect()
    }

    /// Whether anything at or below `relative` could match.
    pub(super) fn admits(&self, relative: &Path) -> bool {
        self.parts
            .iter()
            .zip(relative)
            .all(|(pattern, part)| pattern.matches_with(&part.to_string_lossy(), self.options))
    }

    /// Whether `relative` matches, or a folder above it does.
    pub(super) fn selects(&self, relative: &Path) -> bool {
        let mut paths = relative.ancestors().map(Path::to_string_lossy).filter(|path| !path.is_empty());
        paths.any(|path| self.whole.matches_with(&path, self.options))
    }
}
