//! The parser's side of `bench/ignite.py`: `time_pages TYPES PAGES OUT`.
//!
//! Both inputs hold messages, each behind its 4-byte size. Infers the schema from all pages and decodes them, once for
//! each line of standard input, and answers with the number of rows. At the end, writes the table to OUT as Arrow IPC.

use std::error::Error;
use std::{env, fs, io};

use arrow_ipc::writer::FileWriter;
use tfarrow_ignite::{Layout, Metadata};

fn messages(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut messages = Vec::new();
    while let Some((size, rest)) = bytes.split_first_chunk() {
        let (message, rest) = rest.split_at(u32::from_le_bytes(*size) as usize);
        messages.push(message);
        bytes = rest;
    }
    messages
}

fn main() -> Result<(), Box<dyn Error>> {
    let [types, pages, out] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: time_pages TYPES PAGES OUT".into());
    };
    let (types, pages) = (fs::read(types)?, fs::read(pages)?);
    let (mut metadata, pages) = (Metadata::default(), messages(&pages));
    messages(&types).into_iter().try_for_each(|description| metadata.add(description))?;

    for _ in io::stdin().lines() {
        let layout = Layout::infer(metadata.clone(), &pages)?;
        let rows = layout.decode(&pages).map(|batch| batch.map(|batch| batch.num_rows()));
        println!("{}", rows.sum::<Result<usize, _>>()?);
    }

    let layout = Layout::infer(metadata, &pages)?;
    let mut writer = FileWriter::try_new_buffered(fs::File::create(out)?, layout.schema())?;
    for batch in layout.decode(&pages) {
        writer.write(&batch?)?;
    }
    Ok(writer.finish()?)
}
