//! What a statement needs of its node: that it is in a formation and, to write, no replica.

use weir_dataflow::read_only;
use weir_planner::parse::{self, Statement};
use weir_types::Result;

use super::Session;

/// Whether a statement needs no epoch, and so runs between formations too.
pub(super) fn is_local(statement: &Statement) -> bool {
    use parse::Session::{Declare, Execute, Maintain, Prepare};
    let Statement::Session(statement) = statement else { return false };
    !matches!(statement, Declare { .. } | Execute { .. } | Maintain { .. } | Prepare { .. })
}

impl Session {
    async fn await_formation(&mut self) -> Result<()> {
        if self.database.hub.latest().is_ok() {
            return Ok(());
        }
        self.agenda.clear();
        self.link.begin_statement(self.settings.statement_timeout());
        self.link.wait(self.database.hub.current()).await.map(drop)
    }

    /// Before a statement is prepared.
    pub async fn await_catalog(&mut self, sql: &str) -> Result<()> {
        let must_wait = self.database.hub.latest().is_err()
            && parse::parse(sql, self.settings.context())
                .is_ok_and(|all| !all.iter().all(is_local));
        if must_wait { self.await_formation().await } else { Ok(()) }
    }

    /// Before a statement starts.
    pub(super) async fn await_node(&mut self, statement: &Statement) -> Result<()> {
        use parse::Session::{Begin, SetTransaction};
        match statement {
            Statement::Session(
                Begin { read_only: Some(false) } | SetTransaction { read_only: Some(false) },
            ) if self.database.is_replica => Err(read_only()),
            _ if is_local(statement) => Ok(()),
            _ => self.await_formation().await,
        }
    }
}
