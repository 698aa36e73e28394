//! Turns a value into a sound file that browsers play, or says why it gives none.

use std::io::Cursor;

use arrow::array::Array;
use hound::{SampleFormat, WavSpec, WavWriter};
use tfarrow_bridge::media_kind;

use super::columns::{Value, numbers};
use super::picture::describe;
use crate::Result;

/// Of a longer sound only the start is kept, which plays in all these formats but MP4.
const MOST_BYTES: usize = 512 << 10;
const MOST_CHANNELS: usize = 8;
const RATES: std::ops::RangeInclusive<u32> = 1..=768_000;

/// A sound file.
pub(super) struct Clip {
    pub(super) media_type: &'static str,
    pub(super) bytes: Vec<u8>,
    pub(super) is_cut: bool,
}

/// That of a sound file that browsers play, from its first bytes.
pub(super) fn media_type(bytes: &[u8]) -> Option<&'static str> {
    Some(match media_kind(bytes)? {
        "wav" => "audio/wav",
        "mp3" => "audio/mpeg",
        "flac" => "audio/flac",
        "ogg" | "opus" => "audio/ogg",
        "m4a" => "audio/mp4",
        _ => return None,
    })
}

/// `rate` is the samples in a second, for a value that is numbers.
pub(super) fn clip(value: &Value, rate: Option<u32>) -> Result<Result<Clip, String>> {
    Ok(match value {
        Value::Null => Err("NULL".to_owned()),
        Value::Bytes(bytes) if bytes.is_empty() => Err("empty".to_owned()),
        Value::Bytes(bytes) => of_file(bytes),
        Value::Numbers { values, .. } if values.is_empty() => Err("empty".to_owned()),
        Value::Numbers { shape, values } => {
            let channels = match shape[..] {
                [_] => 1,
                [_, channels] if channels <= MOST_CHANNELS => channels,
                _ => return Ok(Err("numbers in no sound's shape".to_owned())),
            };
            let Some(rate) = rate.filter(|rate| RATES.contains(rate)) else {
                return Ok(Err("samples with no usable rate".to_owned()));
            };
            let kept = values.len().min(MOST_BYTES / 2 / channels * channels);
            let samples = numbers(&values.slice(0, kept))?;
            encode(&samples, values.data_type().is_floating(), channels as u16, rate)
                .map(|bytes| Clip { media_type: "audio/wav", bytes, is_cut: kept < values.len() })
                .map_err(|error| error.to_string())
        }
    })
}

fn of_file(bytes: &[u8]) -> Result<Clip, String> {
    let media_type = media_type(bytes).ok_or_else(|| format!("no sound: {}", describe(bytes)))?;
    let is_cut = bytes.len() > MOST_BYTES;
    if is_cut && media_type == "audio/mp4" {
        return Err(format!("{}, too large to play", describe(bytes)));
    }
    Ok(Clip { media_type, bytes: bytes[..bytes.len().min(MOST_BYTES)].to_vec(), is_cut })
}

/// Floats have a full scale of 1, and integers that of 16 bits. Louder samples are scaled to their peak.
fn encode(samples: &[f64], are_floats: bool, channels: u16, sample_rate: u32) -> hound::Result<Vec<u8>> {
    let loudest = f64::from(i16::MAX);
    let finite = samples.iter().filter(|sample| sample.is_finite());
    let full_scale =
        finite.fold(if are_floats { 1.0 } else { loudest }, |peak, sample| sample.abs().max(peak));
    let mut file = Cursor::new(Vec::new());
    let spec = WavSpec { channels, sample_rate, bits_per_sample: 16, sample_format: SampleFormat::Int };
    let mut writer = WavWriter::new(&mut file, spec)?;
    for sample in samples {
        writer.write_sample((sample / full_scale * loudest).round() as i16)?;
    }
    writer.finalize()?;
    Ok(file.into_inner())
}
