//! CRC-32C, with a way of its own for headers and small records.

#[inline]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(crc) = three_lanes::crc32c(bytes) {
        return crc;
    }
    crc_fast::crc32_iscsi(bytes)
}

/// The processor's instruction can start three times before it has a result, so three parts are
/// summed at once and then joined. crc-fast works out the joining factors at each call, which makes
/// it nearly twice as slow on 1 kB, unless the processor lets it use 512-bit vectors.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod three_lanes {
    use std::arch::x86_64::*;

    const MOST_LANE_WORDS: usize = 128;
    pub(super) const MOST_BYTES: usize = 3 * MOST_LANE_WORDS * 8;
    /// With 512-bit vectors, crc-fast is the faster one past this length.
    const MOST_BYTES_BESIDE_VECTORS: usize = 1 << 10;
    /// Joining shorter lanes would cost more than they save.
    const LEAST_LANE_WORDS: usize = 4;
    /// Castagnoli's polynomial, with the highest power in the lowest bit.
    const POLYNOMIAL: u32 = 0x82F6_3B78;

    /// The factor that moves a sum past `n` words: x to the power 64n - 33. The other 33 come from
    /// the multiplication and from the instruction that reduces its product.
    static PAST_WORDS: [u32; 2 * MOST_LANE_WORDS + 1] = {
        let mut factors = [0; 2 * MOST_LANE_WORDS + 1];
        let mut power = 1_u32;
        let mut exponent = 31;
        while (exponent + 33) / 64 < factors.len() {
            if (exponent + 33) % 64 == 0 {
                factors[(exponent + 33) / 64] = power;
            }
            power = (power >> 1) ^ if power & 1 == 1 { POLYNOMIAL } else { 0 };
            exponent += 1;
        }
        factors
    };

    /// `None` for long input, or on a processor without the instructions.
    #[inline]
    pub(super) fn crc32c(bytes: &[u8]) -> Option<u32> {
        let can = is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq");
        let has_vectors = || is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("vpclmulqdq");
        let pays = bytes.len() <= MOST_BYTES_BESIDE_VECTORS || bytes.len() <= MOST_BYTES && !has_vectors();
        // SAFETY: the processor has both features, as was just checked.
        (can && pays).then(|| unsafe { sum(bytes) })
    }

    #[target_feature(enable = "sse4.2,pclmulqdq")]
    fn sum(bytes: &[u8]) -> u32 {
        let add = |crc, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        let (mut words, last_bytes) = bytes.as_chunks();
        let mut crc = u64::from(u32::MAX);
        let lane = words.len() / 3;
        if lane >= LEAST_LANE_WORDS {
            let mut second = 0;
            let mut third = 0;
            for ((a, b), c) in words[..lane].iter().zip(&words[lane..]).zip(&words[2 * lane..]) {
                crc = add(crc, a);
                second = add(second, b);
                third = add(third, c);
            }
            crc = _mm_crc32_u64(0, move_past(crc, 2 * lane) ^ move_past(second, lane)) ^ third;
            words = &words[3 * lane..];
        }
        let crc = words.iter().fold(crc, add) as u32;
        !last_bytes.iter().fold(crc, |crc, &byte| _mm_crc32_u8(crc, byte))
    }

    #[target_feature(enable = "pclmulqdq")]
    fn move_past(crc: u64, words: usize) -> u64 {
        let crc = _mm_cvtsi64_si128(crc.cast_signed());
        let factor = _mm_cvtsi64_si128(PAST_WORDS[words].into());
        _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(crc, factor)).cast_unsigned()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn every_length_has_the_sum_that_the_library_gives() {
        let seeded =
            std::iter::successors(Some(1_u64), |state| Some(state.wrapping_mul(0x5851_F42D_4C95_7F2D) + 1));
        let bytes: Vec<_> =
            seeded.map(|state| (state >> 56) as u8).take(three_lanes::MOST_BYTES + 64).collect();
        for length in 0..three_lanes::MOST_BYTES + 32 {
            let part = &bytes[length % 13..][..length];
            assert_eq!(crc32c(part), crc_fast::crc32_iscsi(part), "{length} bytes");
        }
    }
}
