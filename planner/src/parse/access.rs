//! The statements about roles, privileges and owners.

use itertools::Itertools;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Result, SqlError, SqlState};

use super::words::Words;
use super::{Name, Session, Statement};

#[derive(Clone, Debug)]
pub enum Access {
    CreateRole {
        name: String,
        options: RoleOptions,
    },
    AlterRole {
        role: RoleName,
        options: RoleOptions,
    },
    RenameRole {
        role: RoleName,
        to: String,
    },
    DropRoles {
        roles: Vec<RoleName>,
        if_exists: bool,
    },
    /// `GRANT` or `REVOKE` of privileges, by their names in lower case. With none, of all.
    Privileges {
        grant: bool,
        privileges: Vec<String>,
        on: Objects,
        grantees: Vec<RoleName>,
    },
    /// `GRANT` or `REVOKE` of roles.
    Membership {
        grant: bool,
        groups: Vec<RoleName>,
        members: Vec<RoleName>,
    },
    /// `ALTER … OWNER TO`, with the noun in lower case.
    Owner {
        noun: &'static str,
        if_exists: bool,
        name: Name,
        to: RoleName,
    },
}

impl Access {
    pub fn tag(&self) -> String {
        let verb = |grant: bool| if grant { "GRANT" } else { "REVOKE" };
        match self {
            Access::CreateRole { .. } => "CREATE ROLE".to_owned(),
            Access::AlterRole { .. } | Access::RenameRole { .. } => "ALTER ROLE".to_owned(),
            Access::DropRoles { .. } => "DROP ROLE".to_owned(),
            Access::Privileges { grant, .. } => verb(*grant).to_owned(),
            Access::Membership { grant, .. } => format!("{} ROLE", verb(*grant)),
            Access::Owner { noun, .. } => format!("ALTER {}", noun.to_uppercase()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum RoleName {
    Named(String),
    CurrentUser,
    SessionUser,
}

#[derive(Clone, Debug)]
pub enum Objects {
    Relations(Vec<Name>),
    Sequences(Vec<Name>),
    /// Views and streams too.
    TablesIn(Vec<String>),
    SequencesIn(Vec<String>),
    Schemas(Vec<String>),
    Databases(Vec<String>),
}

/// What isn't given stays as it is.
#[derive(Clone, Debug, Default)]
pub struct RoleOptions {
    pub login: Option<bool>,
    pub superuser: Option<bool>,
    pub creates_roles: Option<bool>,
    pub connection_limit: Option<Option<u32>>,
    pub password: Option<Password>,
    pub groups: Option<Vec<RoleName>>,
}

/// In clear or as a verifier; `None` for `PASSWORD NULL`.
#[derive(Clone)]
pub struct Password(pub Option<String>);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

const ROLE: [&str; 3] = ["role", "user", "group"];
const OWNED: [&str; 10] = [
    "table",
    "view",
    "materialized view",
    "stream",
    "source",
    "sink",
    "index",
    "sequence",
    "schema",
    "type",
];

/// If a text may hold a password, keeps an error in it from quoting any of it. A position would
/// make the client print the line.
pub(super) fn conceal(error: SqlError, sql: &str) -> SqlError {
    let is = |word: &str, among: &[&str]| among.iter().any(|it| word.eq_ignore_ascii_case(it));
    let words = sql.split(|ch: char| !ch.is_alphanumeric()).filter(|word| !word.is_empty());
    if !words.tuple_windows().any(|(verb, noun)| is(verb, &["create", "alter"]) && is(noun, &ROLE))
    {
        return error;
    }
    if !error.message.contains(['"', '\'']) {
        return error.without_location();
    }
    let concealed = SqlError::new(error.code, "syntax error")
        .with_detail("The text isn't quoted, as it may hold a password.");
    match &error.hint {
        Some(hint) => concealed.with_hint(hint),
        None => concealed,
    }
}

fn once<T>(option: &mut Option<T>, value: T) -> Result<()> {
    match option.replace(value) {
        Some(_) => Err(SqlError::syntax("conflicting or redundant options")),
        None => Ok(()),
    }
}

impl Words<'_> {
    /// The statement that begins with `verb`, if it is one of these. If not, nothing is taken.
    pub(super) fn access_statement(&mut self, verb: &str) -> Result<Option<Statement>> {
        let (mark, of_role) = (self.parser.index(), self.is(1, &ROLE));
        self.parser.advance_token();
        let access = match verb {
            "create" if of_role => Some(self.create_role()?),
            "alter" if of_role => Some(self.alter_role()?),
            "drop" if of_role => {
                self.parser.advance_token();
                let if_exists = self.words(&["if", "exists"]);
                Some(Access::DropRoles { if_exists, roles: self.list(Self::role_name)? })
            }
            "alter" if self.is(0, &["default"]) => {
                return Err(self
                    .unsupported("ALTER DEFAULT PRIVILEGES")
                    .with_hint("GRANT on each new relation, or ON ALL TABLES IN SCHEMA again."));
            }
            "drop" | "reassign" if self.is(0, &["owned"]) => {
                return Err(self
                    .unsupported(&format!("{} OWNED", verb.to_uppercase()))
                    .with_hint("DROP ROLE lists what to revoke, drop or give another owner."));
            }
            "alter" => self.new_owner()?,
            "grant" | "revoke" => Some(self.grant(verb == "grant")?),
            "set" => match self.set_role()? {
                Some(set) => return Ok(Some(Statement::Session(set))),
                None => None,
            },
            _ => None,
        };
        if access.is_none() {
            self.seek(mark);
        }
        Ok(access.map(Statement::Access))
    }

    /// `SET ROLE name`, which is `SET role = name`.
    fn set_role(&mut self) -> Result<Option<Session>> {
        let local = !self.word("session") && self.word("local");
        if !self.word("role")
            || self.is(0, &["to"])
            || matches!(self.peek(), Token::Eq | Token::Period)
        {
            return Ok(None);
        }
        Ok(Some(Session::Set { name: "role".to_owned(), value: Some(self.value()?), local }))
    }

    fn role_name(&mut self) -> Result<RoleName> {
        if self.word("current_user") || self.word("current_role") {
            return Ok(RoleName::CurrentUser);
        }
        if self.word("session_user") {
            return Ok(RoleName::SessionUser);
        }
        self.identifier().map(RoleName::Named)
    }

    fn new_role_name(&mut self) -> Result<String> {
        match self.role_name()? {
            RoleName::Named(name) => Ok(name),
            _ => Err(SqlError::new(SqlState("42939"), "a keyword cannot be a role's name")),
        }
    }

    fn create_role(&mut self) -> Result<Access> {
        let is_user = self.is(0, &["user"]);
        self.parser.advance_token();
        let (name, mut options) = (self.new_role_name()?, self.role_options(true)?);
        options.login.get_or_insert(is_user);
        Ok(Access::CreateRole { name, options })
    }

    fn alter_role(&mut self) -> Result<Access> {
        self.parser.advance_token();
        let role = self.role_name()?;
        if self.words(&["rename", "to"]) {
            return Ok(Access::RenameRole { role, to: self.new_role_name()? });
        }
        if self.is(0, &["set", "reset"]) || self.is(0, &["in"]) && self.is(1, &["database"]) {
            return Err(self
                .unsupported("a setting for a role")
                .with_hint("Give it among the connection's options, or SET it."));
        }
        Ok(Access::AlterRole { role, options: self.role_options(false)? })
    }

    fn role_options(&mut self, is_new: bool) -> Result<RoleOptions> {
        let mut options = RoleOptions::default();
        self.word("with");
        while !self.at_end() {
            let unknown = self.unexpected("an option such as LOGIN or PASSWORD");
            let word = self.peek_word().unwrap_or_default();
            self.parser.advance_token();
            let on = !word.starts_with("no");
            match word.as_str() {
                "login" | "nologin" => once(&mut options.login, on)?,
                "superuser" | "nosuperuser" => once(&mut options.superuser, on)?,
                "createrole" | "nocreaterole" => once(&mut options.creates_roles, on)?,
                "encrypted" if self.is(0, &["password"]) => {}
                "password" => once(&mut options.password, self.password()?)?,
                "connection" if self.word("limit") => {
                    once(&mut options.connection_limit, self.connection_limit()?)?
                }
                "in" if is_new && (self.word("role") || self.word("group")) => {
                    once(&mut options.groups, self.list(Self::role_name)?)?
                }
                // Every role is like that.
                "inherit" | "nocreatedb" | "noreplication" | "nobypassrls" => {}
                "valid" if self.word("until") => {
                    if !self.value()?.eq_ignore_ascii_case("infinity") {
                        return Err(SqlError::unsupported("a password that expires"));
                    }
                }
                "noinherit" | "createdb" | "replication" | "bypassrls" | "unencrypted" | "role"
                | "user" | "admin" | "sysid" => {
                    let hint = "A role can have LOGIN, SUPERUSER, CREATEROLE, PASSWORD, CONNECTION LIMIT and IN ROLE.";
                    let what = format!("the role option {}", word.to_uppercase());
                    return Err(SqlError::unsupported(what).with_hint(hint));
                }
                _ => return Err(unknown),
            }
        }
        Ok(options)
    }

    fn password(&mut self) -> Result<Password> {
        let password = match self.peek() {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => Some(text.clone()),
            Token::DollarQuotedString(text) => Some(text.value.clone()),
            _ if self.is(0, &["null"]) => None,
            _ => return Err(self.unexpected("a password in single quotes, or NULL")),
        };
        self.parser.advance_token();
        Ok(Password(password))
    }

    fn connection_limit(&mut self) -> Result<Option<u32>> {
        match self.value()?.parse::<i32>() {
            Ok(limit @ -1..) => Ok(u32::try_from(limit).ok()),
            _ => Err(SqlError::invalid_parameter("invalid connection limit")
                .with_hint("Give a whole number, or -1 for no limit.")),
        }
    }

    /// What follows `ALTER`, if it is `… OWNER TO`.
    fn new_owner(&mut self) -> Result<Option<Access>> {
        let is_next = |noun: &&str| self.words(&noun.split(' ').collect_vec());
        let Some(noun) = OWNED.into_iter().find(is_next) else { return Ok(None) };
        let if_exists = self.words(&["if", "exists"]);
        self.word("only");
        match self.name() {
            Ok(name) if self.words(&["owner", "to"]) => {
                Ok(Some(Access::Owner { noun, if_exists, name, to: self.role_name()? }))
            }
            _ => Ok(None),
        }
    }

    fn grant(&mut self, grant: bool) -> Result<Access> {
        let no_options = |words: &Self| {
            words.unsupported("the right to grant in turn").with_hint(
                "Only an object's owner grants privileges on it. GRANT the owning role to share that.",
            )
        };
        if self.is(1, &["option"]) {
            return Err(no_options(self));
        }
        let all = self.words(&["all", "privileges"]) || self.word("all");
        let named = if all { Vec::new() } else { self.list(Self::identifier)? };
        if self.peek() == &Token::LParen {
            return Err(self
                .unsupported("a privilege on columns")
                .with_hint("Grant it on a view of those columns."));
        }
        let on = if all || self.is(0, &["on"]) { Some(self.granted_objects()?) } else { None };
        self.expect(if grant { "to" } else { "from" })?;
        let grantees = self.list(|words| {
            words.word("group");
            words.role_name()
        })?;
        if self.is(0, &["with", "granted"]) {
            return Err(no_options(self));
        }
        // Nobody grants in turn, so there is never anything to cascade to.
        let _ = !grant && (self.word("cascade") || self.word("restrict"));
        Ok(match on {
            Some(on) => Access::Privileges { grant, privileges: named, on, grantees },
            None => {
                let groups = named.into_iter().map(RoleName::Named).collect();
                Access::Membership { grant, groups, members: grantees }
            }
        })
    }

    fn granted_objects(&mut self) -> Result<Objects> {
        self.expect("on")?;
        if self.words(&["all", "tables", "in", "schema"]) {
            return self.list(Self::granted_schema).map(Objects::TablesIn);
        }
        if self.words(&["all", "sequences", "in", "schema"]) {
            return self.list(Self::granted_schema).map(Objects::SequencesIn);
        }
        // Unless a name follows it, the word is a relation's name itself.
        if !matches!(self.ahead(1), Token::Word(_)) || self.is(1, &["to", "from"]) {
            return self.list(Self::name).map(Objects::Relations);
        }
        if self.word("schema") {
            return self.list(Self::granted_schema).map(Objects::Schemas);
        }
        if self.word("database") {
            return self.list(Self::identifier).map(Objects::Databases);
        }
        if self.word("sequence") {
            return self.list(Self::name).map(Objects::Sequences);
        }
        if self.words(&["materialized", "view"])
            || ["table", "view", "stream"].into_iter().any(|noun| self.word(noun))
        {
            return self.list(Self::name).map(Objects::Relations);
        }
        Err(self.unsupported("a privilege on this kind of object").with_hint(
            "Weir has privileges on tables, views, streams, sequences, schemas and the database.",
        ))
    }

    fn granted_schema(&mut self) -> Result<String> {
        self.with(Parser::parse_identifier).map(|ident| super::fold(&ident))
    }
}
