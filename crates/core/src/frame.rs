//! The bytes around a payload: `u64 length | checksum of the length | payload | checksum of the payload`.

use crate::crc::crc32c;

pub(crate) const HEADER: usize = 12;
pub(crate) const FOOTER: usize = 4;

/// A CRC-32C in the rotated and shifted form that TFRecord stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MaskedCrc([u8; 4]);

impl MaskedCrc {
    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes())
    }

    pub(crate) fn to_bytes(self) -> [u8; 4] {
        self.0
    }
}

pub(crate) fn header(length: u64) -> [u8; HEADER] {
    let mut header = [0; HEADER];
    header[..8].copy_from_slice(&length.to_le_bytes());
    header[8..].copy_from_slice(&MaskedCrc::of(&length.to_le_bytes()).0);
    header
}

/// Fills in the header and the checksum around the payload that `record` has in its place.
pub fn seal_record(record: &mut [u8]) {
    let (front, body) = record.split_at_mut(HEADER);
    let (payload, footer) = body.split_at_mut(body.len() - FOOTER);
    front.copy_from_slice(&header(payload.len() as u64));
    footer.copy_from_slice(&MaskedCrc::of(payload).0);
}

/// The payload length, if `bytes` starts with a header whose checksum holds.
#[inline]
pub(crate) fn checked_length(bytes: &[u8]) -> Option<u64> {
    let (length, rest) = bytes.split_first_chunk::<8>()?;
    (MaskedCrc::of(length).0 == *rest.first_chunk()?).then(|| u64::from_le_bytes(*length))
}

/// Whether a payload matches the checksum that follows it in `body`.
#[inline]
pub(crate) fn body_is_intact(body: &[u8]) -> bool {
    body.split_last_chunk().is_some_and(|(payload, stored)| MaskedCrc::of(payload).0 == *stored)
}

/// The size of a whole record. Saturates, so that an absurd length is merely never satisfied.
#[inline]
pub(crate) fn record_size(length: u64) -> usize {
    usize::try_from(length).unwrap_or(usize::MAX).saturating_add(HEADER + FOOTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_the_standard_check_value() {
        assert_eq!(MaskedCrc::of(b"123456789").to_bytes(), [0xe5, 0xb0, 0x8a, 0xc7]);
    }
}
