//! `TRUNCATE`, which is a part of its transaction as a `DELETE` is.
//!
//! So is `RESTART IDENTITY`: until it commits, the transaction counts by a position of its own.

use std::sync::Arc;

use parking_lot::Mutex;
use weir_planner::bind::Parameters;
use weir_planner::catalog::{Position, RelationId};
use weir_planner::parse::Truncate;
use weir_types::Result;

use super::Session;
use crate::database::Move;

/// A sequence that a transaction has restarted. Of two for one sequence, the later holds.
pub type Restart = (RelationId, Arc<Mutex<Position>>);

impl Session {
    pub(super) async fn truncate(&mut self, truncate: &Truncate) -> Result<String> {
        const TAG: &str = "TRUNCATE TABLE";
        self.transaction.check_writable(TAG)?;
        let parameters = Parameters::none();
        let at = self.transaction.peek(&self.database)?;
        let restarts = self.binder(&at, &parameters).truncate(truncate)?;
        drop(at);
        for (_, delete) in &truncate.tables {
            self.write(delete, &parameters).await?;
        }
        let writes = &mut self.transaction.writes;
        for (id, position) in restarts {
            writes.restarts.push((id, Arc::new(Mutex::new(position))));
            writes.bytes += size_of::<Restart>();
        }
        Ok(TAG.to_owned())
    }

    /// Makes restarted positions everyone's. Before the commit none may move back, as the old rows
    /// and the new could each outlive a crash.
    pub(super) async fn share_restarts(
        &mut self,
        restarts: &[Restart],
        committed: bool,
    ) -> Result<()> {
        if restarts.is_empty() {
            return Ok(());
        }
        let change = if committed { Move::To } else { Move::OnTo };
        let moves: Vec<_> = restarts.iter().map(|(id, own)| (*id, change(*own.lock()))).collect();
        self.link.wait(self.database.move_sequences(&moves)).await
    }
}
