//! The data directory: keeps a second server out of it, and replaces a damaged store.
//!
//! The store is only a copy, so a start that finds it damaged moves it aside and restores another.
//! Damage that a running server meets is noted in the store, and the process then starts afresh.

use std::fs::{File, TryLockError};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use weir_storage::{Error, Store};
use weir_types::{SqlError, SqlState};

const STATE: &str = "state";
/// It is kept, in case the changelog turns out to be damaged too.
const DAMAGED_STATE: &str = "state-damaged";
/// Set in a process that has replaced itself, which a failing disk must not have it do for ever.
const RESTARTED: &str = "WEIR_RESTARTED";
const POLL: Duration = Duration::from_millis(500);

/// The directory is this process's for as long as the file is open.
pub(super) fn lock(folder: &Path) -> weir_storage::Result<File> {
    std::fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Mismatch(
            "another server is using it. Stop that one, or give this one its own --data-dir"
                .to_owned(),
        )),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub(super) fn open_store(folder: &Path, memory: usize) -> weir_storage::Result<Store> {
    let (state, aside) = (folder.join(STATE), folder.join(DAMAGED_STATE));
    match Store::open(&state, memory) {
        Err(Error::Corrupt(why)) => {
            tracing::warn!(
                why,
                "the local state is damaged: moving it to {}, and rebuilding it from the changelog",
                aside.display()
            );
            if aside.exists() {
                std::fs::remove_dir_all(&aside)?;
            }
            std::fs::rename(&state, &aside)?;
            Store::open(&state, memory)
        }
        opened => opened,
    }
}

/// Waits until some read has found the store damaged.
pub async fn damaged(folder: &Path) -> SqlError {
    loop {
        tokio::time::sleep(POLL).await;
        if let Some(why) = Store::damage(&folder.join(STATE)) {
            return SqlError::new(SqlState::DATA_CORRUPTED, why);
        }
    }
}

/// For an error that ends the server. If a new start would mend it, the process becomes one.
/// Otherwise this returns what to tell the operator.
pub fn restart_or_explain(folder: &Path, error: &SqlError) -> String {
    let is_refusal = error.code == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE;
    match Store::damage(&folder.join(STATE)).filter(|_| !is_refusal) {
        Some(why) if std::env::var_os(RESTARTED).is_some() => format!(
            "the local state is damaged again, so check the disk: {why}. The next start rebuilds it"
        ),
        Some(why) => {
            tracing::error!(why, "the local state is damaged: starting again, to rebuild it");
            let failure = match std::env::current_exe() {
                Ok(program) => Command::new(program)
                    .args(std::env::args_os().skip(1))
                    .env(RESTARTED, "1")
                    .exec(),
                Err(failure) => failure,
            };
            format!("cannot start again: {failure}. The next start rebuilds the local state")
        }
        None if error.code == SqlState::IO_ERROR => format!(
            "{error}. Nothing that was committed is lost: make room on the disk, or mend it, and \
             start again"
        ),
        None if error.code == SqlState::DATA_CORRUPTED => {
            format!("{error}. Nothing has been deleted")
        }
        None => error.to_string(),
    }
}
