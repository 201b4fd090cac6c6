//! `COPY FROM`: reads the client's data, and stages it a batch at a time.

use weir_dataflow::BATCH_ROWS;
use weir_planner::bind::Parameters;
use weir_planner::expr::Expr;
use weir_planner::parse::{CopyOptions, Name, syntax};
use weir_types::{Result, SqlError, SqlState, column};

use super::Staged;
use crate::copy;
use crate::protocol::{Message, violation};
use crate::session::Session;

/// `COPY` reads this much of a message at a time, and stages rows once it has read 16 times that.
const COPY_BYTES: usize = 64 << 10;

impl Session {
    pub(in crate::session) async fn copy_from(
        &mut self,
        name: &Name,
        columns: &[syntax::Ident],
        options: &CopyOptions,
    ) -> Result<String> {
        self.transaction.check_writable("COPY FROM")?;
        let (relation, fields, exprs) = self
            .binder(&*self.transaction.peek(&self.database)?, &Parameters::none())
            .copy_target(name, columns)?;
        let encoder = self.encoder(&relation).await?;
        self.link.send(copy::invitation(options, &fields)?);
        self.link.flush().await?;

        let types: Vec<_> = fields.iter().map(|field| field.ty.clone()).collect();
        let mut reader =
            copy::Reader::new(options.clone(), relation.name.clone(), fields, self.settings.zone());
        let (mut staged, mut rows, mut done) =
            (Staged { encoder, ..Staged::default() }, Vec::new(), false);
        let (mut unread, mut bytes) = (bytes::Bytes::new(), 0);
        while !done {
            if unread.is_empty() {
                match self.copy_data().await? {
                    Some(data) => unread = data,
                    None => done = reader.finish(&mut rows).map(|()| true)?,
                }
            }
            if !unread.is_empty() {
                let piece = unread.split_to(unread.len().min(COPY_BYTES));
                reader.read(&piece, &mut rows)?;
                bytes += piece.len();
            }
            if done || rows.len() >= BATCH_ROWS || bytes >= 16 * COPY_BYTES {
                bytes = 0;
                let given = column::batch_of_rows(&types, &std::mem::take(&mut rows));
                self.stage(
                    &mut staged,
                    &relation,
                    &column::batch(Expr::eval_all(&exprs, &given)?, given.num_rows()),
                    1,
                )?;
                staged.count += given.num_rows();
                // It may have been cancelled or timed out by now.
                self.link.wait(async { Ok(()) }).await?;
            }
        }
        let can_start_over = self.transaction.can_start_over();
        loop {
            match self.join_transaction(&relation, &mut staged).await {
                Ok(true) => return Ok(format!("COPY {}", staged.count)),
                Ok(false) => {}
                Err(error) if can_start_over => self.start_over(error).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` at the end.
    async fn copy_data(&mut self) -> Result<Option<bytes::Bytes>> {
        loop {
            match self.link.receive_more().await?? {
                Message::CopyData(data) => return Ok(Some(data.data)),
                Message::CopyDone(_) => return Ok(None),
                Message::CopyFail(failure) => {
                    let message = format!("COPY from stdin failed: {}", failure.message);
                    return Err(SqlError::new(SqlState::QUERY_CANCELED, message));
                }
                Message::Flush(_) | Message::Sync(_) => {}
                _ => return Err(violation("unexpected message during COPY from stdin")),
            }
        }
    }
}
