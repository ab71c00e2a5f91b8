//! The values of headers, which may be secrets. No error quotes one.

use std::path::{Path, PathBuf};

use serde::Deserialize;

/// Where a header's value comes from. It is read once, when the asset starts.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a header is text, or a table with `file` or `env`, and perhaps `prefix`"
)]
pub enum Header {
    /// The settings themselves, which is not for secrets.
    Text(String),
    /// A file that other users cannot open.
    File {
        /// Its path.
        file: PathBuf,
        /// What goes before its text, such as `Bearer `.
        #[serde(default)]
        prefix: String,
    },
    /// An environment variable.
    Env {
        /// Its name.
        env: String,
        /// What goes before its text.
        #[serde(default)]
        prefix: String,
    },
}

impl Header {
    pub(super) fn anchor(&mut self, directory: &Path) {
        if let Self::File { file, .. } = self {
            *file = directory.join(&file);
        }
    }

    pub(super) fn read(&self, name: &str) -> Result<String, String> {
        let (prefix, text) = match self {
            Self::Text(_) if name.eq_ignore_ascii_case("authorization") => {
                return Err(format!("`{name}` is a secret, so give it as {{ file = \"…\" }} or {{ env = \"…\" }}"));
            }
            Self::Text(text) => ("", text.clone()),
            Self::File { file, prefix } => {
                (&**prefix, as_identity::files::secret(file).map_err(|why| format!("{}: {why}", file.display()))?)
            }
            Self::Env { env, prefix } => (&**prefix, std::env::var(env).map_err(|_| format!("${env} is not set"))?),
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let value = format!("{prefix}{text}");
        if name.is_empty() || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)) {
            Err(format!("{name:?} cannot name a header"))
        } else if text.is_empty() || value.contains(char::is_control) {
            Err(format!("the value of the header `{name}` is not one line of text"))
        } else {
            Ok(value)
        }
    }
}
