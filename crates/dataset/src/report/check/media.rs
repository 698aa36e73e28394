//! Checks a folder of pictures or sounds: its rows as a table, and that each file is what its name says.

use std::collections::HashSet;
use std::io::Read;
use std::path::PathBuf;

use tfarrow_bridge::media_kind;

use super::report::DECODE;
use super::{CheckReport, Finding};
use crate::find::{Found, MediaKind};
use crate::store::names::extension;
use crate::store::{InputFile, Pass, lookers};
use crate::{ErrorKind, Input, Monitor, Result, Session, parallel};

/// Enough for any signature.
const START_BYTES: u64 = 512;
/// A file with one of these extensions has a signature, though perhaps that of another format.
const SIGNED_EXTENSIONS: [&str; 8] = ["flac", "gif", "jfif", "jpeg", "jpg", "ogg", "png", "webp"];

impl Session {
    /// `found` are the files of `paths`.
    pub(super) fn check_media(
        &self,
        paths: &[PathBuf],
        found: &Found,
        kind: MediaKind,
        images: bool,
    ) -> Result<CheckReport> {
        let mut report = match self.check_table(Input::from(paths), images) {
            Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::Misfit) => {
                let file = error.file().unwrap_or_default().to_owned();
                let findings = vec![Finding::of_file(file, error.message().to_owned())];
                let remarks =
                    Vec::from_iter(images.then(|| "no image is decoded until that is mended".to_owned()));
                CheckReport { damaged_files: 1, findings, remarks, ..CheckReport::default() }
            }
            report => report?,
        };
        report.files = found.files.len() as u64;
        let threads = lookers(found.files.iter().map(|file| &**file));
        let flaws = parallel::map(&found.files, threads, |file| flaw(file, kind, self.monitor()))?;
        let undecodable = report.findings.iter().filter(|finding| finding.rule == Some(DECODE));
        let reported: HashSet<_> = undecodable.map(|finding| finding.file.clone()).collect();
        for (file, flaw) in found.files.iter().zip(flaws) {
            if let Some(flaw) = flaw.filter(|_| !reported.contains(&file.name().to_string())) {
                report.damaged_files += 1;
                report.findings.push(Finding::of_file(file.name().to_string(), flaw));
            }
        }
        Ok(report)
    }
}

fn flaw(file: &InputFile, kind: MediaKind, monitor: &Monitor) -> Result<Option<String>> {
    if file.size == 0 {
        return Ok(Some("the file is empty".to_owned()));
    }
    let mut start = Vec::new();
    file.open_range(0..START_BYTES, Pass::Preview, monitor)?.take(START_BYTES).read_to_end(&mut start)?;
    // Telling a bitmap for sure takes all of it.
    let has_signature = media_kind(&start).is_some() || start.starts_with(b"BM");
    let needs_signature = SIGNED_EXTENSIONS.contains(&extension(&file.path).as_str());
    let is_web_page = start.trim_ascii_start().starts_with(b"<");
    let is_intact = has_signature || !(needs_signature || is_web_page);
    Ok((!is_intact).then(|| format!("this is not a {}", kind.noun())))
}
