//! Makes structs, maps and arrays of arrays, and reaches into them.

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use crate::bind::scope::Scope;
use crate::bind::{Binder, suggest, types};
use crate::expr::{Expr, Op};
use crate::parse::fold;

fn not_a_struct(ty: &Type) -> SqlError {
    SqlError::new(SqlState::DATATYPE_MISMATCH, format!("type {ty} has no fields"))
        .with_hint("The left side of -> must be a struct.")
}

impl Binder<'_> {
    /// Binds a value that is to get the type `ty`. If PostgreSQL has no such type, an array of
    /// arrays in the value can't be meant as one of several dimensions.
    pub(in crate::bind) fn towards(
        &mut self,
        ty: &Type,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let outer = self.nests_arrays;
        self.nests_arrays |= ty.is_document();
        let value = bind(self);
        self.nests_arrays = outer;
        value
    }

    /// As in ksqlDB, an element that fails leaves the others as they are.
    pub(in crate::bind) fn make_array(&self, elements: Vec<Expr>, element: Type) -> Result<Expr> {
        let nests = self.is_ksql() || self.nests_arrays;
        let ty = if nests { Type::array(element) } else { types::array_of(element)? };
        let elements = elements.into_iter().map(|element| self.lenient(element)).collect();
        Ok(Expr::new(Op::Array, elements, types::bounded(ty)?))
    }

    pub(in crate::bind) fn make_struct(
        &mut self,
        members: &[ast::Expr],
        scope: &Scope,
    ) -> Result<Expr> {
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for member in members {
            let ast::Expr::Named { expr, name } = member else {
                return Err(SqlError::syntax("a struct's field needs a name")
                    .with_hint("Write it as in STRUCT(name := value)."));
            };
            let value = self.expr(expr, scope).and_then(|value| self.typed(value))?;
            fields.push(Field::new(fold(name), value.ty.clone()));
            values.push(self.lenient(value));
        }
        Ok(Expr::new(Op::Struct, values, types::struct_of(fields)?))
    }

    pub(in crate::bind) fn make_map(&mut self, map: &ast::Map, scope: &Scope) -> Result<Expr> {
        if map.entries.is_empty() {
            let message = "cannot determine type of empty map";
            return Err(SqlError::new(SqlState::INDETERMINATE_DATATYPE, message));
        }
        let keys = self.exprs(map.entries.iter().map(|entry| &*entry.key), scope)?;
        let values = self.exprs(map.entries.iter().map(|entry| &*entry.value), scope)?;
        let ((keys, key), (values, value)) = (self.unify(keys, "MAP")?, self.unify(values, "MAP")?);
        types::bounded(Type::map(key, value))?;
        let values = values.into_iter().map(|value| self.lenient(value));
        let args = keys.into_iter().interleave(values).collect();
        self.ksql_call("ksql.map", args)
    }

    /// `left->word`: a struct's field, or else the member of a JSON value that a column names.
    pub(in crate::bind) fn arrow(
        &mut self,
        left: &ast::Expr,
        word: &ast::Ident,
        scope: &Scope,
    ) -> Result<Expr> {
        let value = self.expr(left, scope)?;
        self.member_of(value, word, scope)
    }

    pub(in crate::bind) fn member_of(
        &mut self,
        value: Expr,
        word: &ast::Ident,
        scope: &Scope,
    ) -> Result<Expr> {
        let name = fold(word);
        match &value.ty {
            Type::Struct(fields) => match fields.iter().position(|field| field.name == name) {
                Some(at) => {
                    let ty = fields[at].ty.clone();
                    Ok(Expr::new(Op::Field(at), vec![value], ty))
                }
                None => {
                    let message = format!("field \"{name}\" does not exist in type {}", value.ty);
                    let error = SqlError::new(SqlState::UNDEFINED_COLUMN, message);
                    Err(suggest(error, "field", &name, fields.iter().map(|field| &*field.name)))
                }
            },
            Type::Json | Type::Jsonb | Type::Unknown => {
                let key = self.expr(&ast::Expr::Identifier(word.clone()), scope)?;
                self.call("->", vec![value, key])
            }
            other => Err(not_a_struct(other)),
        }
    }

    /// The fields that `s->*` stands for, by their own names. `None` for any other syntax.
    pub(in crate::bind) fn all_fields(
        &mut self,
        syntax: &ast::Expr,
        scope: &Scope,
    ) -> Result<Option<Vec<(String, Expr)>>> {
        let ast::Expr::BinaryOp { left, op: BinaryOperator::Arrow, right } = syntax else {
            return Ok(None);
        };
        if !matches!(**right, ast::Expr::Wildcard(_)) {
            return Ok(None);
        }
        let value = self.expr(left, scope)?;
        let Type::Struct(fields) = &value.ty else { return Err(not_a_struct(&value.ty)) };
        let read = |(at, field): (usize, &Field)| {
            (field.name.clone(), Expr::new(Op::Field(at), vec![value.clone()], field.ty.clone()))
        };
        Ok(Some(fields.iter().enumerate().map(read).collect()))
    }

    /// Whether a subscript on this type has ksqlDB's meaning.
    pub(in crate::bind) fn has_ksql_subscript(&self, ty: &Type) -> bool {
        matches!(ty, Type::Map(..)) || self.is_ksql() && ty.element().is_some()
    }

    pub(in crate::bind) fn ksql_subscript(
        &mut self,
        value: Expr,
        index: &ast::Expr,
        scope: &Scope,
    ) -> Result<Expr> {
        let index = self.expr(index, scope)?;
        self.ksql_call("ksql.subscript", vec![value, index])
    }
}
