//! The parser of Ignite's pages and metadata. What it infers from a page must hold that page.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tfarrow_ignite::{ErrorKind, Layout, Metadata};

/// Types with small ids, which a fuzzer can hit: 1 and 2 have fields of the same names, and 3 and 4 are enums.
static TYPES: LazyLock<Metadata> = LazyLock::new(|| {
    let numbers =
        |numbers: &[i32]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
    let name = |letter: u8| vec![9, 1, 0, 0, 0, letter];
    let mut metadata = Metadata::default();
    for id in 1..=4 {
        let mut description = [numbers(&[id]), name(b'A' + id as u8), vec![101], numbers(&[3])].concat();
        for (field, type_code) in [(0, 103), (1, 24 + id), (2, 29 + id)] {
            description.extend([name(b'a' + field), numbers(&[type_code, field.into()])].concat());
        }
        description.extend(if id > 2 {
            [vec![1], numbers(&[1]), name(b'X'), numbers(&[0])].concat()
        } else {
            vec![0]
        });
        description.extend(numbers(&[3, 0, 1, 0, 1, 2, 1, 0, 2, 3, 0, 1, 2]));
        metadata.add(&description).unwrap();
    }
    metadata
});

// The input is a byte that says how long a further type's description is, that, and then two pages with this between.
const SEPARATOR: &[u8] = b"~~~~";

fuzz_target!(|input: &[u8]| {
    let Some((description, pages)) =
        input.split_first().and_then(|(&size, rest)| rest.split_at_checked(size.into()))
    else {
        return;
    };
    let mut metadata = TYPES.clone();
    _ = metadata.add(description);
    let (sample, later) = match pages.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        Some(at) => (&pages[..at], &pages[at + SEPARATOR.len()..]),
        None => (pages, pages),
    };

    let Ok(layout) = Layout::infer(metadata, [sample]) else { return };
    for page in [sample, later] {
        // Arrow validates each array as it is built, and the decoder passes on its complaint.
        match layout.decode([page]).map(|batch| batch.map(|batch| batch.num_rows())).sum::<Result<usize, _>>()
        {
            Ok(rows) => assert_eq!(rows.to_le_bytes()[..4], page[..4]),
            Err(error) if page == sample => {
                let text = error.to_string();
                assert!(text.contains("this field twice") || text.contains("more room"), "{text}");
            }
            Err(error) => assert!(matches!(error.kind(), ErrorKind::Data | ErrorKind::Contradiction)),
        }
    }
});
