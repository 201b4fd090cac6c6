//! What can go wrong below SQL.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The log did not answer. An append may or may not have happened, or may yet.
    #[error("{0}")]
    Unavailable(String),
    /// The log answered no, and would again.
    #[error("{0}")]
    Rejected(String),
    /// A transaction failed through the fault of one topic, and would again.
    #[error("cannot write to topic \"{topic}\": {why}")]
    Refused { topic: String, why: String },
    #[error("topic \"{topic}\" no longer has the next record to read in partition {partition}")]
    Overtaken { topic: String, partition: u32 },
    #[error("topic \"{0}\" has been deleted and made again")]
    Recreated(String),
    #[error("this server was fenced: {claimant} has claimed the database")]
    Fenced { claimant: String },
    /// A node has failed, joined or left. What was asked can be asked again in a moment.
    #[error("the cluster is changing: {0}")]
    Reforming(String),
    /// The data directory, the log and the flags don't describe one database.
    #[error("{0}")]
    Mismatch(String),
    #[error("stored data is damaged: {0}")]
    Corrupt(String),
    #[error("disk: {0}")]
    Disk(String),
}

impl Error {
    pub(crate) fn corrupt(what: impl Into<String>) -> Self {
        Self::Corrupt(what.into())
    }

    /// As a transaction reports it: one topic's fault, or else an unknown outcome.
    pub fn refused_or_unavailable(self) -> Self {
        match self {
            Self::Refused { .. } | Self::Unavailable(_) => self,
            other => Self::Unavailable(other.to_string()),
        }
    }

    /// Checks the version byte that opens a stored record, and returns the rest.
    pub fn unless_current<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a [u8]> {
        match bytes.split_first() {
            Some((&crate::FORMAT_VERSION, rest)) => Ok(rest),
            Some((version, _)) => Err(Self::Mismatch(format!(
                "{what} has format version {version}, and this Weir reads version {}",
                crate::FORMAT_VERSION
            ))),
            None => Err(Self::corrupt(format!("{what} is empty"))),
        }
    }
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Corrupt(error.into_string()),
            _ => Self::Disk(error.into_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Corrupt(error.to_string())
    }
}
