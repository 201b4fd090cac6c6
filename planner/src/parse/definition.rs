//! `CREATE` and `DROP`.

use sqlparser::ast::{Expr, Query};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};
use weir_types::{Interval, Result, SqlError};

use super::words::Words;
use super::{CreateIndex, CreateTable, CreateView, Drop, Name, Noun, Statement};

/// The operator classes that order text as every index does.
const BYTEWISE_CLASSES: [&str; 4] =
    ["text_ops", "text_pattern_ops", "varchar_ops", "varchar_pattern_ops"];

impl Words<'_> {
    fn noun(&mut self, verb: &str) -> Result<Noun> {
        let nouns: [(&[&str], _); _] = [
            (&["schema"], Noun::Schema),
            (&["sequence"], Noun::Sequence),
            (&["view"], Noun::View),
            (&["index"], Noun::Index),
            (&["materialized", "view"], Noun::MaterializedView),
            (&["table"], Noun::Table),
            (&["stream"], Noun::Stream),
            (&["source"], Noun::Source),
            (&["sink"], Noun::Sink),
            (&["type"], Noun::Type),
        ];
        let noun = nouns.into_iter().find(|(words, _)| self.words(words)).map(|entry| entry.1);
        noun.ok_or_else(|| match self.peek_word() {
            Some(_) if self.is(0, &["temp", "temporary", "local", "global"]) => self
                .unsupported("a temporary relation")
                .with_hint("Use a subquery, or a table that you drop afterwards."),
            Some(word) if word == "database" => self
                .unsupported(&format!("{verb} DATABASE"))
                .with_hint("A server has one database. Use schemas to keep things apart."),
            Some(word) => self
                .unsupported(&format!(
                    "{verb} {}",
                    if word == "or" { "OR REPLACE".to_owned() } else { word.to_uppercase() }
                ))
                .with_hint(
                    "Weir has tables, streams, views, materialized views, indexes and sequences.",
                ),
            None => self.unexpected("TABLE, STREAM, SOURCE or MATERIALIZED VIEW"),
        })
    }

    pub(super) fn create(&mut self, start: Location) -> Result<Statement> {
        let materialized = self.words(&["or", "replace", "materialized", "view"]);
        if materialized || self.words(&["or", "replace", "view"]) {
            return self
                .view(if materialized { Noun::MaterializedView } else { Noun::View }, start)
                .map(|view| Statement::CreateView(CreateView { or_replace: true, ..view }));
        }
        if self.words(&["unique", "index"]) {
            return self.index(true, start);
        }
        let noun = match self.noun("CREATE")? {
            noun @ (Noun::View | Noun::MaterializedView) => {
                return self.view(noun, start).map(Statement::CreateView);
            }
            Noun::Index => return self.index(false, start),
            Noun::Schema => return self.create_schema(start),
            Noun::Sequence => return self.create_sequence(start),
            noun => noun,
        };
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
            if words.is(0, &["like"]) {
                return Err(words
                    .unsupported("LIKE in CREATE TABLE")
                    .with_hint("List the columns."));
            }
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

    pub(super) fn view(&mut self, noun: Noun, start: Location) -> Result<CreateView> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let columns = self.column_names()?;
        let (mut options, materialized) = (self.with_options()?, noun == Noun::MaterializedView);
        let history = if materialized { options.take("history", positive_duration)? } else { None };
        if noun == Noun::Sink
            && !options
                .text("connector")?
                .is_some_and(|name| name.eq_ignore_ascii_case("blackhole"))
        {
            return Err(self.unsupported("a sink of a query, other than WITH (connector = 'blackhole'),").with_hint(
                "To write a topic, make a materialized view and then CREATE SINK name FROM view.",
            ));
        }
        options.finish(match noun {
            Noun::MaterializedView => &["history"],
            Noun::Sink => &["connector"],
            _ => &[],
        })?;
        self.expect("as")?;
        let (query, query_sql) = self.query_with_text()?;
        if materialized
            && !self.words(&["with", "data"])
            && self.peek_word().as_deref() == Some("with")
        {
            let hint = "SET background_ddl = on makes CREATE return at once.";
            return Err(self.unsupported("WITH NO DATA").with_hint(hint));
        }
        Ok(CreateView {
            noun,
            or_replace: false,
            if_not_exists,
            name,
            columns,
            history,
            query,
            query_sql,
            sql: self.text_since(start),
        })
    }

    pub(super) fn query_with_text(&mut self) -> Result<(Box<Query>, String)> {
        let start = self.location();
        Ok((self.with(Parser::parse_query)?, self.text_since(start)))
    }

    fn index(&mut self, unique: bool, start: Location) -> Result<Statement> {
        // Every index is built while writes go on.
        self.word("concurrently");
        let if_not_exists = self.words(&["if", "not", "exists"]);
        let name = (if_not_exists || self.peek_word().as_deref() != Some("on"))
            .then(|| self.name())
            .transpose()?;
        self.expect("on")?;
        let on = self.name()?;
        if self.word("using") && !self.word("btree") && !self.word("hash") {
            return Err(self.unsupported("this index method").with_hint("Leave USING out."));
        }
        self.expect_token(&Token::LParen)?;
        let columns = self.list(|words| {
            let refusal = words.unsupported("an index on an expression");
            // An index is read in either direction, so the one that is written changes nothing.
            let key = words.with(Parser::parse_create_index_expr)?;
            if let Some(class) = key.operator_class.as_ref().map(Name::of_object)
                && !BYTEWISE_CLASSES.contains(&class.last())
            {
                let error = SqlError::unsupported(format!("the operator class \"{class}\""));
                return Err(class.blame(error));
            }
            match key.column.expr {
                Expr::Identifier(column) => Ok(Name::of([&column])),
                _ => Err(refusal.with_hint("Compute it in a materialized view, and index that.")),
            }
        })?;
        self.expect_token(&Token::RParen)?;
        // Likewise, it includes every column anyway.
        if self.word("include") {
            self.column_names()?;
        }
        match self.peek_word().as_deref() {
            Some("where") => Err(self
                .unsupported("a partial index")
                .with_hint("Index a materialized view of those rows.")),
            Some("nulls" | "with" | "tablespace") => {
                Err(self.unsupported("this clause of CREATE INDEX"))
            }
            _ => Ok(Statement::CreateIndex(CreateIndex {
                unique,
                if_not_exists,
                name,
                on,
                columns,
                sql: self.text_since(start),
            })),
        }
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        let noun = self.noun("DROP")?;
        if noun == Noun::Index {
            self.word("concurrently");
        }
        let (if_exists, names) = (self.words(&["if", "exists"]), self.list(Self::name)?);
        let cascade = !self.word("restrict") && self.word("cascade");
        let delete_topic = matches!(noun, Noun::Table | Noun::Stream | Noun::Source | Noun::Sink)
            && self.words(&["delete", "topic"]);
        Ok(Statement::Drop(Drop { noun, if_exists, names, cascade, delete_topic }))
    }
}

/// In microseconds.
fn positive_duration(text: &str) -> Result<i64> {
    let micros = i64::try_from(text.parse::<Interval>()?.span()).ok().filter(|&micros| micros > 0);
    micros.ok_or_else(|| {
        SqlError::invalid_parameter(format!("\"{text}\" is not a positive length of time"))
    })
}
