//! `BACKUP TO STDOUT`: the bytes of a backup, as the data of a `COPY`.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use tokio::sync::mpsc;
use weir_storage::{Log, backup};
use weir_types::{Result, SqlError};

use super::Session;

const MESSAGE_BYTES: usize = 64 << 10;
const MESSAGES_AHEAD: usize = 16;

/// Blocks while the client is behind, and fails once the statement has ended.
struct Pipe(mpsc::Sender<Bytes>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(MESSAGE_BYTES);
        let sent = self.0.blocking_send(Bytes::copy_from_slice(&bytes[..length]));
        sent.map(|()| length).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    /// It copies the latest epoch, whatever transaction it is in.
    pub(super) async fn back_up(&mut self) -> Result<String> {
        self.catch_up_unless_begun().await?;
        let (database, (pipe, mut messages)) =
            (self.database.clone(), mpsc::channel(MESSAGES_AHEAD));
        let (cluster, latest) = (database.cluster.clone(), database.hub.latest()?.snapshot.clone());
        let copy =
            move |log: &dyn Log| backup::write(log, &cluster, latest, BufWriter::new(Pipe(pipe)));
        let copying = tokio::spawn(async move { database.with_log(copy).await });

        self.link.send(Backend::CopyOutResponse(CopyOutResponse::new(1, 0, Vec::new())));
        while let Some(bytes) = self.link.wait(async { Ok(messages.recv().await) }).await? {
            self.link.send(Backend::CopyData(CopyData::new(bytes)));
            self.link.flush_if_full().await?;
        }
        copying.await.map_err(SqlError::internal)??;
        self.link.send(Backend::CopyDone(CopyDone::new()));
        Ok("BACKUP".to_owned())
    }
}
