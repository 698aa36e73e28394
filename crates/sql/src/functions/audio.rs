//! The rate, channels and duration of WAV, FLAC, MP3 and Ogg files. No sample is decoded.

mod parts;

use std::io::{Cursor, ErrorKind};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadBytes, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::default::formats::{FlacReader, MpaReader, OggReader, WavReader};
use tfarrow_bridge::media_kind;
use tfarrow_bridge::panics::catch_panic;

use self::parts::{ogg_signal, parts, without_id3_tags};
use super::kernel::{Kernel, expect_bytes, file_member};
use crate::Result;

pub(super) fn all() -> Vec<Kernel> {
    vec![
        Kernel::new("audio_sample_rate", 1..=1, |args| {
            let rate = |file: &[u8]| Some(i64::from(signal(file)?.rate));
            Ok(Arc::new(Int64Array::from(of_each(&args[0], rate)?)))
        }),
        Kernel::new("audio_channels", 1..=1, |args| {
            let channels = |file: &[u8]| signal(file)?.channels;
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

/// What the first header of a file says.
struct Signal {
    rate: u32,
    channels: Option<i64>,
}

fn signal(file: &[u8]) -> Option<Signal> {
    // The reader of Ogg does not open a file that is cut in its first page of sound.
    let Some(sound) = Sound::open(file) else { return ogg_signal(without_id3_tags(file)?) };
    Some(Signal { rate: sound.rate()?, channels: sound.channels() })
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

    /// Hands over each whole packet of the sound, up to the end of the file or to where it is cut.
    fn for_each_packet(&mut self, mut visit: impl FnMut(Packet)) -> Option<()> {
        let id = self.reader.first_track(TrackType::Audio)?.id;
        loop {
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id == id => visit(packet),
                Ok(Some(_)) => {}
                Ok(None) => return Some(()),
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => return Some(()),
                Err(_) => return None,
            }
        }
    }

    /// The samples of one channel: as the header of WAV or the last page of Ogg says, or else those of all packets.
    fn samples(mut self) -> Option<u64> {
        let track = self.reader.first_track(TrackType::Audio)?;
        // The positions of Opus count the samples that a player skips at the start.
        let skipped = if self.format == "opus" { track.delay.unwrap_or(0) } else { 0 };
        let mut samples = track.num_frames.unwrap_or(0);
        if track.num_frames.is_none() {
            self.for_each_packet(|packet| samples += packet.dur.get())?;
        }
        samples.checked_sub(skipped.into())
    }

    /// From the first frame to the last whole one. The header claims the same length for a file that is cut.
    fn flac_samples(mut self) -> Option<u64> {
        let mut start = None;
        let mut samples = 0;
        self.for_each_packet(|frame| {
            samples = frame.pts.get().abs_diff(*start.get_or_insert(frame.pts.get())) + frame.dur.get();
        })?;
        Some(samples)
    }

    /// Those of its frames, which are fewer than the header claims if the file is cut, and more if others are joined
    /// to it. `None` if those have another rate.
    fn mp3_samples(mut self) -> Option<u64> {
        /// The pictures in tags have what looks like frames, but not so many of one kind in a row.
        const LEAST_RUN: usize = 4;
        struct Frame {
            /// The bits of its header that give the version, the layer and the rate.
            kind: [u8; 2],
            samples: u64,
        }

        let track = self.reader.first_track(TrackType::Audio)?;
        let claimed = track.num_frames;
        let delay = u64::from(track.delay.unwrap_or(0));
        let padding = u64::from(track.padding.unwrap_or(0));
        let mut frames = Vec::new();
        self.for_each_packet(|frame| {
            frames
                .push(Frame { kind: [frame.data[1] & 0x1e, frame.data[2] & 0x0c], samples: frame.dur.get() });
        })?;
        let mut samples = 0_u64;
        for (nth, run) in frames.chunk_by(|a, b| a.kind == b.kind).enumerate() {
            if nth > 0 && run.len() < LEAST_RUN {
                continue;
            }
            if run[0].kind != frames[0].kind {
                return None;
            }
            samples += run.iter().map(|frame| frame.samples).sum::<u64>();
        }
        let present = samples.saturating_sub(delay);
        Some(claimed.filter(|&claimed| (claimed..=claimed + padding).contains(&present)).unwrap_or(present))
    }
}

fn seconds(file: &[u8]) -> Option<f64> {
    let file = without_id3_tags(file)?;
    parts(file, media_kind(file)?).into_iter().map(seconds_of_part).sum()
}

fn seconds_of_part(part: &[u8]) -> Option<f64> {
    let sound = Sound::open(part)?;
    let rate = sound.rate()?;
    let samples = match sound.format {
        "wav" => wav_samples(part)?,
        "flac" => sound.flac_samples()?,
        "mp3" => sound.mp3_samples()?,
        _ => sound.samples()?,
    };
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
