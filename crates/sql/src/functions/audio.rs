//! The rate, channels and duration of WAV, FLAC, MP3 and Ogg files. No sample is decoded.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadBytes, ReadOnlySource};
use symphonia::default::formats::{FlacReader, MpaReader, OggReader, WavReader};
use tfarrow_bridge::media_kind;
use tfarrow_bridge::panics::catch_panic;

use super::kernel::{Kernel, expect_bytes, file_member};
use crate::Result;

pub(super) fn all() -> Vec<Kernel> {
    vec![
        Kernel::new("audio_sample_rate", 1..=1, |args| {
            let rate = |file: &[u8]| Sound::open(file)?.rate().map(i64::from);
            Ok(Arc::new(Int64Array::from(of_each(&args[0], rate)?)))
        }),
        Kernel::new("audio_channels", 1..=1, |args| {
            let channels = |file: &[u8]| Sound::open(file)?.channels();
            Ok(Arc::new(Int64Array::from(of_each(&args[0], channels)?)))
        }),
        Kernel::new("audio_duration", 1..=1, |args| {
            Ok(Arc::new(Float64Array::from(of_each(&args[0], seconds)?)))
        }),
    ]
}

fn of_each<T>(values: &ArrayRef, read: impl Fn(&[u8]) -> Option<T>) -> Result<Vec<Option<T>>> {
    let files = file_member(values)?.unwrap_or_else(|| Arc::clone(values));
    expect_bytes(&files)?;
    let files = cast(&files, &DataType::LargeBinary)?;
    Ok(files.as_binary::<i64>().iter().map(|file| catch_panic(|| read(file?))?).collect())
}

/// A file whose headers have been read.
struct Sound<'a> {
    format: &'static str,
    reader: Box<dyn FormatReader + 'a>,
}

impl<'a> Sound<'a> {
    /// The first bytes choose the reader. The library's own probe would search any bytes for something like MP3.
    fn open(file: &'a [u8]) -> Option<Self> {
        let file = without_id3_tags(file)?;
        let format = media_kind(file).filter(|kind| ["wav", "flac", "mp3", "ogg", "opus"].contains(kind))?;
        // Where it can seek, the reader of MP3 estimates a length that no header gives.
        let source: Box<dyn MediaSource + 'a> =
            if format == "mp3" { Box::new(ReadOnlySource::new(file)) } else { Box::new(Cursor::new(file)) };
        let stream = MediaSourceStream::new(source, Default::default());
        let options = FormatOptions::default();
        let reader: Box<dyn FormatReader + 'a> = match format {
            "wav" => Box::new(WavReader::try_new(stream, options).ok()?),
            "flac" => Box::new(FlacReader::try_new(stream, options).ok()?),
            "mp3" => Box::new(MpaReader::try_new(stream, options).ok()?),
            _ => Box::new(OggReader::try_new(stream, options).ok()?),
        };
        Some(Self { format, reader })
    }

    fn parameters(&self) -> Option<&AudioCodecParameters> {
        self.reader.first_track(TrackType::Audio)?.codec_params.as_ref()?.audio()
    }

    fn rate(&self) -> Option<u32> {
        self.parameters()?.sample_rate.filter(|&rate| rate > 0)
    }

    fn channels(&self) -> Option<i64> {
        Some(self.parameters()?.channels.as_ref()?.count() as i64)
    }

    /// The samples of one channel: as the headers say, or else those of all packets.
    fn samples(mut self) -> Option<u64> {
        let track = self.reader.first_track(TrackType::Audio)?;
        // The positions of Opus count the samples that a player skips at the start.
        let skipped = if self.format == "opus" { track.delay.unwrap_or(0) } else { 0 };
        let id = track.id;
        let mut samples = track.num_frames.unwrap_or(0);
        if track.num_frames.is_none() {
            while let Some(packet) = self.reader.next_packet().ok()? {
                samples += if packet.track_id == id { packet.dur.get() } else { 0 };
            }
        }
        samples.checked_sub(skipped.into())
    }
}

fn seconds(file: &[u8]) -> Option<f64> {
    let sound = Sound::open(file)?;
    let rate = sound.rate()?;
    let samples =
        if sound.format == "wav" { wav_samples(without_id3_tags(file)?)? } else { sound.samples()? };
    Some(samples as f64 / f64::from(rate))
}

/// A WAV file that was written to a pipe, or is cut short, claims more data than it has.
fn wav_samples(file: &[u8]) -> Option<u64> {
    let data_start = Sound::open(file)?.reader.into_inner().pos() as usize;
    let length_field = data_start.checked_sub(4)?..data_start;
    let claimed = u32::from_le_bytes(file.get(length_field.clone())?.try_into().ok()?);
    let present = u32::try_from(file.len() - data_start).ok()?;
    if claimed <= present {
        return Sound::open(file)?.samples();
    }
    let mut header = file[..data_start].to_vec();
    header[length_field].copy_from_slice(&present.to_le_bytes());
    Sound::open(&header)?.samples()
}

/// An ID3v2 tag has a header of ten bytes, whose last four give its size in seven bits each, and may have a footer.
fn without_id3_tags(mut file: &[u8]) -> Option<&[u8]> {
    const HAS_FOOTER: u8 = 0x10;
    while let [b'I', b'D', b'3', _, _, flags, rest @ ..] = file {
        let (size, body) = rest.split_at_checked(4)?;
        let size = size.iter().fold(0_usize, |size, &byte| (size << 7) | usize::from(byte & 0x7f));
        let after = body.get(size + if flags & HAS_FOOTER == 0 { 0 } else { 10 }..)?;
        // Some writers pad beyond the size that they give.
        file = &after[after.iter().position(|&byte| byte != 0)?..];
    }
    (!file.starts_with(b"ID3")).then_some(file)
}
