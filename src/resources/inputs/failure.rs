//! Why a resource's inputs could not be listed.

use std::path::PathBuf;

use crate::sys::SysError;

pub const MAX_FILES: usize = 100_000;
pub const MAX_BYTES: u64 = 1 << 30;
pub const MAX_ALTERNATIVES: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum InputsError {
    #[error(
        "'{entry}' matches no file in {}. Check the spelling. If git ignores the file, list it by its full name",
        folder.display()
    )]
    NoMatch { entry: String, folder: PathBuf },
    #[error(
        "with '{0}' there are more than 100,000 files or 1 GiB. List only the files that setup depends on"
    )]
    TooLarge(String),
    #[error("the braces in '{0}' make more than 1,000 patterns. Use a wildcard instead")]
    TooManyAlternatives(String),
    #[error(transparent)]
    Glob(#[from] globset::Error),
    #[error(transparent)]
    System(#[from] SysError),
}

pub type Result<T> = std::result::Result<T, InputsError>;
