//! Random values of every mixture.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tfarrow_ignite::{ErrorKind, Layout};

use crate::support::encode::*;
use crate::support::{decode, infer, json, metadata, page_of};

const KINDS: [&str; 5] = ["integer", "string", "list", "map", "object"];

fn pair() -> Type {
    Type::new("Pair", &["first", "second"])
}

/// Bytes, and what they mean.
fn value() -> impl Strategy<Value = (Vec<u8>, Value)> {
    let leaf = prop_oneof![
        Just((null(), Value::Null)),
        any::<i32>().prop_map(|number| (int(number), json!(number))),
        any::<i64>().prop_map(|number| (long(number), json!(number))),
        ".{0,5}".prop_map(|text| (string(&text), json!(text))),
        vec(any::<i64>(), 0..3).prop_map(|numbers| (longs(&numbers), json!(numbers))),
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        let entry = |(key, value): ((Vec<u8>, Value), (Vec<u8>, Value))| {
            ([key.0, value.0], json!({"key": key.1, "value": value.1}))
        };
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|items| {
                let (bytes, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
                (list(&bytes), json!(values))
            }),
            vec((inner.clone(), inner.clone()).prop_map(entry), 0..3).prop_map(|entries| {
                let (bytes, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
                (map(&bytes), json!(values))
            }),
            (inner.clone(), inner.clone(), any::<bool>()).prop_map(|(first, second, has_full_footer)| {
                let bytes = Type { has_full_footer, ..pair() }.object(&[first.0, second.0]);
                (bytes, json!({"first": first.1, "second": second.1}))
            }),
            inner.clone().prop_map(|(bytes, value)| (wrapped(&[null(), bytes].concat(), 1), value)),
            inner.prop_map(|(bytes, value)| {
                let shared = list(&[bytes]);
                (list(&[shared.clone(), handle(shared.len())]), json!([[value], [value]]))
            }),
        ]
    })
}

/// Replaces each struct of kinds by the one member that it has.
fn unmix(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(unmix).collect(),
        Value::Object(members) if members.keys().all(|name| KINDS.contains(&name.as_str())) => {
            let present: Vec<_> = members.into_values().filter(|member| !member.is_null()).collect();
            let [only] = present.try_into().unwrap();
            unmix(only)
        }
        Value::Object(members) => members.into_iter().map(|(name, member)| (name, unmix(member))).collect(),
        other => other,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(10800),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn values_read_back_equal_under_a_schema_that_ignores_their_order(entries in vec(value(), 1..5)) {
        let (mut bytes, expected): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let layout = infer(&[&pair()], &bytes).unwrap();
        prop_assert_eq!(unmix(decode(&layout, &bytes).unwrap()), json!(expected));
        bytes.reverse();
        let reversed = infer(&[&pair()], &bytes).unwrap();
        prop_assert_eq!(reversed.schema(), layout.schema());
    }

    #[test]
    fn a_value_outside_the_sample_is_exact_or_a_contradiction(sample in vec(value(), 1..9), later in value()) {
        let sample: Vec<_> = sample.into_iter().map(|(bytes, _)| bytes).collect();
        match decode(&infer(&[&pair()], &sample).unwrap(), &[later.0]) {
            Ok(decoded) => prop_assert_eq!(unmix(decoded), json!([later.1])),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Contradiction),
        }
    }

    #[test]
    fn a_value_that_is_cut_is_an_error((bytes, _) in value(), end: Index) {
        let error = infer(&[&pair()], &[bytes[..end.index(bytes.len())].to_vec()]).unwrap_err();
        prop_assert_eq!(error.kind(), ErrorKind::Data);
    }

    #[test]
    fn a_changed_byte_gives_a_valid_table_or_an_error((bytes, _) in value(), at: Index, byte: u8) {
        let mut page = page_of(&[bytes]);
        *at.get_mut(&mut page) = byte;
        let layout = Layout::infer(metadata(&[&pair()]), [&page]);
        match layout.and_then(|layout| layout.decode([&page]).collect::<Result<Vec<_>, _>>()) {
            Ok(batches) => prop_assert_eq!(batches.iter().flat_map(json::rows).count(), usize::from(page[0])),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Data),
        }
    }
}
