//! `ALTER STREAM` and `ALTER TABLE`, where they act on how a topic is read.

use weir_planner::bind::Parameters;
use weir_planner::catalog::{Kind, Reading, Relation, Start};
use weir_planner::parse::{Name, Noun, SourceAction};
use weir_types::{Result, SqlError, SqlState};

use super::Session;

impl Session {
    pub(super) async fn alter_source(
        &mut self,
        noun: Noun,
        name: &Name,
        action: &SourceAction,
    ) -> Result<String> {
        let tag = format!("ALTER {}", noun.keyword());
        self.transaction.check_writable(&tag)?;
        let (database, at, parameters) =
            (self.database.clone(), self.database.hub.latest()?, Parameters::none());
        let source = {
            let binder = self.binder(&at, &parameters);
            let source = binder.relation(name)?;
            binder.check_owner(&source).map(|()| source)?
        };
        drop(at);
        let is_noun = noun == Noun::Source || source.noun().eq_ignore_ascii_case(noun.keyword());
        if source.topic().is_none() || !is_noun {
            let message = format!(
                "\"{name}\" is not a {} that is read from a topic",
                noun.keyword().to_lowercase()
            );
            return Err(name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)));
        }
        self.catch_up().await?;
        match action {
            SourceAction::RetryErrors => {
                let [before, after] =
                    self.link.wait_for_commit(database.retry_errors(&source)).await?;
                let message = format!("\"{name}\" had {before} bad records, and now has {after}");
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            }
            SourceAction::Resume { from, skip } => {
                let from = from
                    .as_ref()
                    .map(|from| Start::parse(from, self.settings.zone()))
                    .transpose()?;
                self.link.wait_for_commit(database.resume_source(&source, from, *skip)).await?;
            }
            SourceAction::Set(options) => {
                let (mut options, mut new) = (options.clone(), Relation::clone(&source));
                let pauses = options.take("on_error", Reading::pauses)?;
                options.finish(&["on_error"])?;
                if let (Some(pauses), Kind::Stream(topic) | Kind::TopicTable(topic)) =
                    (pauses, &mut new.kind)
                {
                    topic.reading.pauses = pauses;
                }
                self.link.wait_for_commit(database.replace(vec![(source, new)])).await?;
            }
        }
        self.transaction.ran_ddl = true;
        Ok(tag)
    }
}
