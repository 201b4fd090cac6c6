//! `CREATE` and `DROP`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Location;
use weir_types::Result;

use super::words::Words;
use super::{CreateTable, CreateView, Drop, Noun, Statement};

impl Words<'_> {
    fn noun(&mut self, verb: &str) -> Result<Noun> {
        let nouns: [(&[&str], _); 6] = [
            (&["materialized", "view"], Noun::MaterializedView),
            (&["table"], Noun::Table),
            (&["stream"], Noun::Stream),
            (&["source"], Noun::Source),
            (&["sink"], Noun::Sink),
            (&["type"], Noun::Type),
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
        self.table(start, noun, false, false)
    }

    pub(super) fn table(
        &mut self,
        start: Location,
        noun: Noun,
        or_replace: bool,
        read_only: bool,
    ) -> Result<Statement> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let (mut columns, mut constraints) = (Vec::new(), Vec::new());
        self.bracketed(|words| {
            match words.table_constraint()? {
                Some(constraint) => constraints.push(constraint),
                None => columns.push(words.column()?),
            }
            Ok(())
        })?;
        let options = self.with_options()?;
        let sql = self.text_since(start);
        let create = CreateTable {
            noun,
            or_replace,
            read_only,
            if_not_exists,
            name,
            columns,
            constraints,
            options,
            sql,
        };
        if self.is(0, &["as"]) {
            return self.create_as(create, start).map(Statement::Ksql);
        }
        Ok(Statement::CreateTable(create))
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
        let delete_topic = matches!(noun, Noun::Table | Noun::Stream | Noun::Source | Noun::Sink)
            && self.words(&["delete", "topic"]);
        Ok(Statement::Drop(Drop { noun, if_exists, names, cascade, delete_topic }))
    }
}
