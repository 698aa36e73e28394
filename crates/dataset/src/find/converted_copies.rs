//! Finds Parquet and Arrow files that lie among records and are named like them, as their converted copies are.

use std::collections::HashSet;

use super::choose::Chosen;
use crate::store::names::Name;
use crate::store::{InputFile, Place, lookers};
use crate::{Error, ErrorKind, Monitor, Result, parallel};

/// Takes the copies out of the files that were `chosen` in `folder`, and gives an error for each.
pub(super) fn take_out(chosen: &mut Chosen, folder: &Place, monitor: &Monitor) -> Result<Vec<Error>> {
    let is_suspect =
        |file: &&InputFile| file.listing.is_none() && Name::of(&file.path).table_format().is_some();
    let suspects: Vec<_> = chosen.files.iter().filter(is_suspect).collect();
    let are_records = chosen.format.is_none() && chosen.media.is_none() && !chosen.are_logs;
    if !are_records || suspects.is_empty() || suspects.len() == chosen.files.len() {
        return Ok(Vec::new());
    }
    let copies = parallel::map(&suspects, lookers(&chosen.files), |file| {
        Ok((!file.holds_records(monitor)?).then(|| file.path.clone()))
    })?;
    let paths: HashSet<_> = copies.into_iter().flatten().collect();
    let copies: Vec<_> = chosen.files.extract_if(.., |file| paths.contains(&file.path)).collect();

    let endings: HashSet<_> = chosen.files.iter().map(glob_of_ending).collect();
    let shared = endings.iter().flatten().next().filter(|_| endings.len() == 1);
    let hint = match shared {
        Some(ending) => {
            let glob = folder.join(format!("**/{ending}")).shown();
            format!("move the copy out of the folder, or read the records alone, as '{}'", glob.display())
        }
        None => "move the copy out of the folder, or name the files of records".to_owned(),
    };
    let message = "the folder has both records and this table, which is named like a converted copy of them; a folder is \
                   read in one format";
    let fault = |copy: &InputFile| Error::new(ErrorKind::Data, message).in_file(copy.name()).with_hint(&hint);
    Ok(copies.iter().map(fault).collect())
}

/// A pattern for the names that end as that of `file` does. No table's name ends in a digit, but a folder's may,
/// and a glob takes all that is in a folder which it matches.
fn glob_of_ending(file: &InputFile) -> Option<String> {
    let name = file.path.file_name()?.to_str()?;
    if !name.ends_with(|c: char| c.is_ascii_digit()) {
        return Some(format!("*.{}", file.path.extension()?.to_str()?));
    }
    if name.contains("-of-") {
        return Some("*-of-*[0-9]".to_owned());
    }
    let start = name.split(|c: char| !c.is_alphabetic()).next().filter(|start| !start.is_empty())?;
    Some(format!("{start}*[0-9]"))
}
