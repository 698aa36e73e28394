//! Strings, which servers write as UTF-8 or, in an optional mode, as Java's modified UTF-8.

/// Nothing if the bytes are neither, or hold half a surrogate pair.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).map(str::to_owned).ok().or_else(|| decode_modified(bytes))
}

/// The modified form encodes UTF-16 units one by one, and NUL in two bytes.
pub(crate) fn decode_modified(mut bytes: &[u8]) -> Option<String> {
    let low = |byte: u8| u16::from(byte & 0x3F);
    let mut units = Vec::with_capacity(bytes.len());
    loop {
        let (unit, size) = match *bytes {
            [] => return String::from_utf16(&units).ok(),
            [only @ ..0x80, ..] => (only.into(), 1),
            [0xC0, 0x80, ..] => (0, 2),
            [first @ 0xC2..0xE0, second @ 0x80..0xC0, ..] => (low(first) << 6 | low(second), 2),
            [0xE0, ..0xA0, ..] => return None,
            [first @ 0xE0..0xF0, second @ 0x80..0xC0, third @ 0x80..0xC0, ..] => {
                (u16::from(first & 0x0F) << 12 | low(second) << 6 | low(third), 3)
            }
            _ => return None,
        };
        units.push(unit);
        bytes = &bytes[size..];
    }
}
