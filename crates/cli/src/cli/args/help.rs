//! What `-h` shows. It has to fit a screen of 24 lines and 80 columns, while `--help` has every option.
//!
//! The first paragraph of an option's comment is for `-h`, where about 50 characters fit on its line.

use clap::Arg;

/// The program's own help. It has no list of options, since the usage names them all.
pub(super) const OVERVIEW: &str =
    "{about-with-newline}\n{usage-heading} {usage}\n\nCommands:\n{subcommands}{after-help}";

/// Puts the options with these ids first, in this order, and leaves the others to `--help`.
pub(super) fn everyday(ids: &'static [&'static str]) -> impl FnMut(Arg) -> Arg {
    move |option| {
        if option.is_positional() {
            return option;
        }
        if let Some(place) = ids.iter().position(|id| option.get_id() == id) {
            return option.help_heading(None).display_order(place);
        }
        let option = option.hide_short_help(true);
        if option.get_help_heading().is_some() { option } else { option.help_heading("More options") }
    }
}

/// Each of the `commands` is what follows `tfarrow`.
pub(super) fn examples(commands: &[&str]) -> String {
    let lines: Vec<_> = commands.iter().map(|command| format!("  tfarrow {command}")).collect();
    format!("Examples:\n{}", lines.join("\n"))
}
