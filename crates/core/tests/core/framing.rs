use std::io::{self, Read};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tfarrow_core::{Damage, Error, Position, RecordReader};

use crate::{file_of, hex, read_intact, trickle};

// Both were written by TensorFlow.
const EMPTY_RECORD: &str = "0000000000000000 29039807 d8ea82a2";
const SMALL_EXAMPLE: &str = "0f00000000000000 6d532b09 0a0d0a0b0a016112061a040a020102 1753cc7e";

#[test]
fn writes_and_reads_the_bytes_that_tensorflow_writes() {
    let payloads = [Vec::new(), hex("0a0d0a0b0a016112061a040a020102")];
    let file = hex(&[EMPTY_RECORD, SMALL_EXAMPLE].concat());
    assert_eq!(file_of(&payloads), file);
    assert_eq!(read_intact(file.as_slice()), payloads);
}

#[test]
fn checksums_agree_with_a_bitwise_crc_at_every_length_and_alignment() {
    let masked = |bytes: &[u8]| {
        let bit = |crc: u32, _| (crc >> 1) ^ (0x82F6_3B78 * (crc & 1));
        let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), bit));
        crc.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
    };
    let bytes: Vec<u8> = (0..70_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for length in (0..1200).chain([4095, 4096, 8193, 24_577, 65_537]) {
        let payload = &bytes[length % 17..][..length];
        let file = file_of([payload]);
        assert_eq!((&file[8..12], &file[12 + length..]), (&masked(&file[..8])[..], &masked(payload)[..]));
    }
}

#[test]
fn records_know_their_position() {
    let file = file_of(["a", "", "bcd"]);
    let mut reader = RecordReader::new(file.as_slice());
    for (record, offset) in [(0, 0), (1, 17), (2, 33)] {
        assert_eq!(reader.next_record().unwrap().unwrap().position, Position { record, offset });
    }
    assert!(reader.next_record().unwrap().is_none());
}

#[test]
fn a_record_past_the_limit_is_refused_and_can_be_skipped() {
    let file = file_of([vec![1; 10], file_of([[7; 30]]), vec![3; 10]]);
    let mut reader = RecordReader::new(file.as_slice()).with_max_record_size(45);
    reader.next_record().unwrap();
    let error = reader.next_record().unwrap_err();
    assert!(matches!(error, Error::Damaged { damage: Damage::TooLarge { length: 46, limit: 45 }, .. }));
    assert_eq!(reader.skip_damage(), 62);
    assert_eq!(reader.next_record().unwrap().unwrap().payload, [3; 10]);
}

#[test]
fn a_failing_source_is_never_a_clean_end() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }
    let file = file_of(["a"]);
    let mut reader = RecordReader::new(file.as_slice().chain(Broken));
    assert_eq!(reader.next_record().unwrap().unwrap().payload, b"a");
    for _ in 0..2 {
        assert!(matches!(
            reader.next_record(),
            Err(Error::Io { position: Position { record: 1, offset: 17 }, .. })
        ));
        assert_eq!(reader.skip_damage(), 0);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn short_reads_change_nothing(
        sizes in vec(prop_oneof![8 => 0..300_usize, 1 => 10_000..400_000_usize], 0..8),
        step in prop_oneof![50..70_usize, 70..100_000_usize],
    ) {
        let payloads: Vec<_> = sizes.iter().map(|&size| vec![size as u8; size]).collect();
        prop_assert_eq!(read_intact(trickle(&file_of(&payloads), step)), payloads);
    }
}

#[test]
fn an_expected_end_saves_reading_and_loses_no_record_past_it() {
    let payloads: Vec<_> = (0..1000_u32).map(|number| number.to_le_bytes().repeat(250)).collect();
    let file = file_of(&payloads);
    for (wanted, most_read) in [(10, 50_000), (1000, file.len())] {
        let mut rest = file.as_slice();
        let mut reader = RecordReader::new(&mut rest);
        reader.expect_end(10_000);
        for payload in &payloads[..wanted] {
            assert_eq!(reader.next_record().unwrap().unwrap().payload, payload);
        }
        drop(reader);
        assert!(file.len() - rest.len() <= most_read);
    }
}

#[test]
fn a_guess_finds_the_first_record_at_any_distance() {
    for (filler, first) in [(0, vec![]), (0xa5, vec![]), (0xa5, vec![7; 300])] {
        for distance in 0..600 {
            let bytes = [vec![filler; distance], file_of([&first, &vec![1]])].concat();
            let mut reader = RecordReader::new(bytes.as_slice());
            reader.guess_boundary(2000);
            assert_eq!(reader.position().offset, distance as u64);
        }
    }
}
