//! Binds `CREATE SEQUENCE` and `ALTER SEQUENCE`, and the sequences that a new table's columns own.

use std::sync::Arc;

use sqlparser::ast::{self, ColumnOption};
use weir_types::{Result, SqlError, SqlState, Type};

use super::constraint::unused;
use super::write::positions;
use super::{Binder, Definition, blame};
use crate::catalog::{Kind, Numbering, Position, Relation, RelationId, Sequence};
use crate::parse::{Column, CreateSequence, CreateTable, Name, Noun, SequenceOptions};

/// The type of the values of `serial` or one of its like.
pub(super) fn serial_type(written: &ast::DataType) -> Option<Type> {
    let ast::DataType::Custom(name, modifiers) = written else { return None };
    match Name::of_object(name).to_string().as_str() {
        _ if !modifiers.is_empty() => None,
        "smallserial" | "serial2" => Some(Type::Int2),
        "serial" | "serial4" => Some(Type::Int4),
        "bigserial" | "serial8" => Some(Type::Int8),
        _ => None,
    }
}

fn range_of(ty: &Type) -> Option<(i64, i64)> {
    match ty {
        Type::Int2 => Some((i16::MIN.into(), i16::MAX.into())),
        Type::Int4 => Some((i32::MIN.into(), i32::MAX.into())),
        Type::Int8 => Some((i64::MIN, i64::MAX)),
        _ => None,
    }
}

fn check_within(sequence: &Sequence, option: &str, value: i64) -> Result<()> {
    let problem = match value {
        _ if value < sequence.min => format!("less than MINVALUE ({})", sequence.min),
        _ if value > sequence.max => format!("greater than MAXVALUE ({})", sequence.max),
        _ => return Ok(()),
    };
    Err(SqlError::invalid_parameter(format!("{option} value ({value}) cannot be {problem}")))
}

/// A sequence with these options, and otherwise as `old` is. Also where it is to restart.
fn configured(
    ty: Type,
    options: &SequenceOptions,
    old: Option<&Sequence>,
) -> Result<(Sequence, Option<Position>)> {
    let invalid = |message: String| Err(SqlError::invalid_parameter(message));
    let Some((least, most)) = range_of(&ty) else {
        return invalid("sequence type must be smallint, integer, or bigint".to_owned());
    };
    let increment = options.increment.or(old.map(|old| old.increment)).unwrap_or(1);
    if increment == 0 {
        return invalid("INCREMENT must not be zero".to_owned());
    }
    // A bound that was only the type's follows the type.
    let (kept_min, kept_max) = old
        .map(|old| {
            let (old_least, old_most) = range_of(&old.ty).unwrap_or((least, most));
            let min = if old.min == old_least { least } else { old.min };
            (min, if old.max == old_most { most } else { old.max })
        })
        .unzip();
    let min = options.min.unwrap_or(kept_min).unwrap_or(if increment > 0 { 1 } else { least });
    let max = options.max.unwrap_or(kept_max).unwrap_or(if increment > 0 { most } else { -1 });
    for (option, bound) in [("MAXVALUE", max), ("MINVALUE", min)] {
        if !(least..=most).contains(&bound) {
            return invalid(format!(
                "{option} ({bound}) is out of range for sequence data type {ty}"
            ));
        }
    }
    if min >= max {
        return invalid(format!("MINVALUE ({min}) must be less than MAXVALUE ({max})"));
    }
    let first = if increment > 0 { min } else { max };
    let start = options.start.or(old.map(|old| old.start)).unwrap_or(first);
    let restart = options.restart.map(|value| Position::before(value.unwrap_or(start)));
    let (reserved, owned_by, role) = match old {
        Some(old) => (old.reserved, old.owned_by, old.role),
        None => (restart.unwrap_or(Position::before(start)), None, Numbering::Unused),
    };
    let sequence = Sequence { ty, start, increment, min, max, reserved, owned_by, role };
    check_within(&sequence, "START", start)?;
    restart.iter().try_for_each(|restart| check_within(&sequence, "RESTART", restart.value))?;
    Ok((sequence, restart))
}

/// The sequence that a column of a new table asks for, if any.
fn column_sequence(table: &Relation, at: usize, column: &Column) -> Result<Option<Sequence>> {
    let (field, plain) = (&table.columns[at], SequenceOptions::default());
    let conflict = |what: &str| {
        let message = format!("{what} for column \"{}\" of table \"{}\"", field.name, table.name);
        Err(SqlError::syntax(message))
    };
    let (is_serial, has_default) =
        (serial_type(&column.definition.data_type).is_some(), column.default.is_some());
    let (role, options) = match &column.identity {
        None if !is_serial => return Ok(None),
        None if has_default => return conflict("multiple default values specified"),
        None => (Numbering::Serial, &plain),
        Some(_) if is_serial || has_default => {
            return conflict("both default and identity specified");
        }
        Some(_) if range_of(&field.ty).is_none() => {
            let message = "identity column type must be smallint, integer, or bigint";
            return Err(SqlError::invalid_parameter(message));
        }
        Some(identity) => (Numbering::Identity { always: identity.always }, &identity.options),
    };
    if column.definition.options.iter().any(|it| matches!(it.option, ColumnOption::Null)) {
        return conflict("conflicting NULL/NOT NULL declarations");
    }
    let (sequence, _) = configured(field.ty.clone(), options, None)?;
    Ok(Some(Sequence { owned_by: Some((RelationId::NEW, at)), role, ..sequence }))
}

impl Binder<'_> {
    pub fn create_sequence(&self, create: &CreateSequence) -> Result<Definition> {
        let (schema, name) = self.new_name(&create.name)?;
        let ty = create.options.ty.as_ref().map_or(Ok(Type::Int8), |ty| self.data_type(ty))?;
        let kind = Kind::Sequence(configured(ty, &create.options, None)?.0);
        let relation =
            self.placed(schema, Relation::new(name, Vec::new(), kind, create.sql.clone()));
        self.owned_as(relation, &create.options).map(Definition::from)
    }

    /// Of a sequence that has come to `position`. Also gives where it is to restart.
    pub fn alter_sequence(
        &self,
        relation: &Arc<Relation>,
        options: &SequenceOptions,
        position: Position,
    ) -> Result<(Relation, Option<Position>)> {
        let old = relation.sequence().ok_or_else(|| SqlError::internal("no sequence to alter"))?;
        let ty = options.ty.as_ref().map_or(Ok(old.ty.clone()), |ty| self.data_type(ty))?;
        let (new, restart) = configured(ty, options, Some(old))?;
        check_within(&new, "RESTART", restart.unwrap_or(position).value)?;
        Ok((self.owned_as(relation.with_sequence(new), options)?, restart))
    }

    /// `OWNED BY`.
    fn owned_as(&self, mut relation: Relation, options: &SequenceOptions) -> Result<Relation> {
        let Some(written) = &options.owned_by else { return Ok(relation) };
        let owner = written.as_ref().map(|(table, column)| self.owner_of(&relation, table, column));
        let owner = owner.transpose()?;
        if let Kind::Sequence(sequence) = &mut relation.kind
            && sequence.owned_by != owner
        {
            if sequence.role != Numbering::Unused {
                return Err(SqlError::unsupported("parting a sequence from the column it numbers")
                    .with_hint("A serial column can DROP DEFAULT first."));
            }
            let former = std::mem::replace(&mut sequence.owned_by, owner).map(|it| it.0);
            relation.needs.retain(|&id| Some(id) != former);
            relation.needs.extend(owner.map(|it| it.0));
        }
        Ok(relation)
    }

    fn owner_of(
        &self,
        sequence: &Relation,
        table: &Name,
        column: &Name,
    ) -> Result<(RelationId, usize)> {
        let table = self.existing_object(Noun::Table, table)?;
        if !matches!(table.kind, Kind::Table) {
            let message = format!("sequence cannot be owned by relation \"{}\"", table.name);
            return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message));
        }
        let apart = [
            (table.owner != sequence.owner, "have same owner"),
            (table.schema != sequence.schema, "be in same schema"),
        ];
        if let Some((_, must)) = apart.iter().find(|it| it.0) {
            let message = format!("sequence must {must} as table it is linked to");
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
        }
        let at = positions(&table, [column.clone()])?[0];
        match self.catalog.sequence_of(table.id, at) {
            Some((other, _)) if other.id != sequence.id => {
                Err(SqlError::unsupported("a second sequence for one column")
                    .with_hint(format!("It owns \"{}\" already.", other.name)))
            }
            _ => Ok((table.id, at)),
        }
    }

    /// The sequences of a new table's serial and identity columns, which become `NOT NULL`.
    pub(super) fn column_sequences(
        &self,
        table: &mut Relation,
        create: &CreateTable,
    ) -> Result<Vec<Relation>> {
        let mut sequences: Vec<Relation> = Vec::new();
        for (at, column) in create.columns.iter().enumerate() {
            let wanted = column_sequence(table, at, column);
            let Some(sequence) = wanted.map_err(|error| blame(error, &column.definition))? else {
                continue;
            };
            let stem = format!("{}_{}_seq", table.name, table.columns[at].name);
            let name = unused(&stem, |name| self.is_taken(table, &sequences, name));
            let mut relation =
                Relation::new(name, Vec::new(), Kind::Sequence(sequence), create.sql.clone());
            relation.needs.push(RelationId::NEW);
            sequences.push(self.placed(table.schema, relation));
            table.not_null.push(at);
        }
        Ok(sequences)
    }
}
