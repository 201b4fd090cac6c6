//! `CREATE` and `DROP`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Location;
use weir_types::Result;

use super::words::Words;
use super::{CreateTable, CreateView, Drop, Noun, Statement};

impl Words<'_> {
    fn noun(&mut self, verb: &str) -> Result<Noun> {
        let nouns: [(&[&str], _); 4] = [
            (&["materialized", "view"], Noun::MaterializedView),
            (&["table"], Noun::Table),
            (&["stream"], Noun::Stream),
            (&["source"], Noun::Source),
        ];
        let noun = nouns.into_iter().find(|(words, _)| self.words(words)).map(|entry| entry.1);
        noun.ok_or_else(|| match self.peek_word() {
            Some(word) => self
                .unsupported(&format!(
                    "{verb} {}",
                    if word == "or" { "OR REPLACE".to_owned() } else { word.to_uppercase() }
                ))
                .with_hint("Weir has tables, streams, sources and materialized views."),
            None => self.unexpected("TABLE, STREAM, SOURCE or MATERIALIZED VIEW"),
        })
    }

    pub(super) fn create(&mut self, start: Location) -> Result<Statement> {
        let noun = self.noun("CREATE")?;
        if noun == Noun::MaterializedView {
            return self.view(start).map(Statement::CreateView);
        }
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let (mut columns, mut constraints) = (Vec::new(), Vec::new());
        self.bracketed(|words| {
            match words.with(Parser::parse_optional_table_constraint)? {
                Some(constraint) => constraints.push(constraint),
                None => columns.push(words.with(Parser::parse_column_def)?),
            }
            Ok(())
        })?;
        let options = self.with_options()?;
        if self.peek_word().as_deref() == Some("as") {
            let what = format!("CREATE {} ... AS", noun.keyword());
            return Err(self.unsupported(&what).with_hint("Use CREATE MATERIALIZED VIEW."));
        }
        let sql = self.text_since(start);
        Ok(Statement::CreateTable(CreateTable {
            noun,
            if_not_exists,
            name,
            columns,
            constraints,
            options,
            sql,
        }))
    }

    pub(super) fn view(&mut self, start: Location) -> Result<CreateView> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let columns = self.column_names()?;
        self.with_options()?.finish(&[])?;
        self.expect("as")?;
        let query = self.with(Parser::parse_query)?;
        if !self.words(&["with", "data"]) && self.peek_word().as_deref() == Some("with") {
            let hint = "SET background_ddl = on makes CREATE return at once.";
            return Err(self.unsupported("WITH NO DATA").with_hint(hint));
        }
        Ok(CreateView { if_not_exists, name, columns, query, sql: self.text_since(start) })
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        let noun = self.noun("DROP")?;
        let (if_exists, names) = (self.words(&["if", "exists"]), self.list(Self::name)?);
        let cascade = !self.word("restrict") && self.word("cascade");
        if self.peek_word().as_deref() == Some("delete") {
            return Err(self
                .unsupported("DELETE TOPIC")
                .with_hint("Delete the topic with Kafka's own tools."));
        }
        Ok(Statement::Drop(Drop { noun, if_exists, names, cascade }))
    }
}
