//! What the name of a column says that it holds.

const PICTURE_WORDS: &[&str] =
    &["image", "images", "img", "photo", "picture", "jpeg", "jpg", "png", "rgb", "pixels", "thumbnail"];
const SOUND_WORDS: &[&str] = &["audio", "sound", "wav", "mp3", "flac", "speech", "waveform", "samples"];
/// Words that may follow those and say nothing more, as in `image_raw`.
const FILLER_WORDS: &[&str] = &["raw", "bytes", "data", "encoded", "array"];

/// In lower case.
pub(super) fn words_of(name: &str) -> Vec<String> {
    name.to_lowercase().split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
}

fn ends_in_one_of(name: &str, endings: &[&str]) -> bool {
    let is_filler = |word: &str| FILLER_WORDS.contains(&word) || word.parse::<u32>().is_ok();
    let last = words_of(name).into_iter().rfind(|word| !is_filler(word));
    last.is_some_and(|word| endings.contains(&word.as_str()))
}

pub(super) fn is_name_of_pictures(name: &str) -> bool {
    ends_in_one_of(name, PICTURE_WORDS)
}

pub(super) fn is_name_of_sounds(name: &str) -> bool {
    ends_in_one_of(name, SOUND_WORDS)
}
