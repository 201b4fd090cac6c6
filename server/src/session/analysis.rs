//! `EXPLAIN ANALYZE`: the operators of a running view or query, with what each has done.

use bytesize::ByteSize;
use weir_planner::bind::Parameters;
use weir_planner::parse::Name;
use weir_types::{Result, SqlError, SqlState};

use super::{Session, ksql};
use crate::database::{Analysis, Survey, reveals_keys};

impl Session {
    /// Of the latest epoch, since the counts are of now whatever the transaction sees.
    pub(super) async fn analyze(&mut self, name: &Name) -> Result<Vec<String>> {
        if self.database.is_replica {
            let message = "a read replica runs no operators";
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Run EXPLAIN ANALYZE on a server that was started without --replica."));
        }
        let at = self.database.hub.latest()?;
        let plans = ksql::plans_named(name, &self.binder(&at, &Parameters::none()), &at.catalog)?;
        let ids = plans.iter().map(|plan| plan.id).collect();
        let survey = self.link.wait(Survey::everywhere(at.clone(), ids)).await?;
        let mut lines = Vec::new();
        for plan in &plans {
            let shows_keys = reveals_keys(&at.catalog, self.current_role(), plan);
            lines.extend(survey.analyze(plan, &at.catalog).iter().map(|it| line(it, shows_keys)));
        }
        Ok(lines)
    }
}

fn line(Analysis { step, usage, state_bytes }: &Analysis, shows_keys: bool) -> String {
    let millis = usage.busy.as_secs_f64() * 1000.0;
    let mut facts =
        vec![format!("in={} out={} time={millis:.1} ms", usage.rows_in, usage.rows_out)];
    if !step.tables.is_empty() {
        facts.push(format!("state={}", ByteSize(*state_bytes as u64)));
    }
    facts.extend(usage.skew().map(|skew| format!("skew={skew:.2}")));
    if let Some((key, share)) = usage.hot_key().filter(|_| shows_keys) {
        facts.push(format!("hot key={key}: {:.0}%", share * 100.0));
    }
    format!("{}{}  ({})", "  ".repeat(step.depth), step.text, facts.join(" "))
}
