//! The functions that name and describe objects. Each gives NULL for an oid that stands for none.

use itertools::Itertools;
use weir_types::Type::{Bool, Int4, Name, Oid, Text};
use weir_types::{Datum, Reg, Result, SqlError, SqlState, Type};

use super::names::Objects;
use super::{Body, Declared, oid};
use crate::catalog::system::proc_name;
use crate::catalog::{Kind, Relation, RelationId};

type Overloads = &'static [&'static [Type]];

const NO_ARGS: Overloads = &[&[]];
const OF_OID: Overloads = &[&[Oid]];
const OF_TEXT: Overloads = &[&[Text]];
const PERHAPS_PRETTY: Overloads = &[&[Oid], &[Oid, Bool]];
const OF_VIEW: Overloads = &[&[Oid], &[Oid, Bool], &[Oid, Int4], &[Text], &[Text, Bool]];

static FUNCTIONS: &[(&str, Overloads, Type, Body)] = &[
    ("format_type", &[&[Oid, Int4]], Text, format_type),
    ("oidvectortypes", &[&[Type::OidVector]], Text, type_names),
    ("pg_get_userbyid", OF_OID, Name, role_name),
    // What the catalog has for an expression is its text already.
    ("pg_get_expr", &[&[Text, Oid], &[Text, Oid, Bool]], Text, |_, args| Ok(args[0].clone())),
    ("pg_get_indexdef", &[&[Oid], &[Oid, Int4, Bool]], Text, index_definition),
    ("pg_get_constraintdef", PERHAPS_PRETTY, Text, constraint_definition),
    ("pg_get_viewdef", OF_VIEW, Text, view_definition),
    ("pg_get_serial_sequence", &[&[Text, Text]], Text, serial_sequence),
    ("obj_description", &[&[Oid], &[Oid, Text]], Text, object_comment),
    ("shobj_description", &[&[Oid, Text]], Text, role_comment),
    ("col_description", &[&[Oid, Int4]], Text, column_comment),
    ("to_regclass", OF_TEXT, Type::Reg(Reg::Class), |all, args| look_up(all, Reg::Class, args)),
    ("to_regtype", OF_TEXT, Type::Reg(Reg::Type), |all, args| look_up(all, Reg::Type, args)),
    ("to_regproc", OF_TEXT, Type::Reg(Reg::Proc), |all, args| look_up(all, Reg::Proc, args)),
    ("to_regrole", OF_TEXT, Type::Reg(Reg::Role), |all, args| look_up(all, Reg::Role, args)),
    ("to_regnamespace", OF_TEXT, Type::Reg(Reg::Namespace), |all, args| {
        look_up(all, Reg::Namespace, args)
    }),
    ("pg_table_is_visible", OF_OID, Bool, |all, args| {
        Ok(all.class(oid(&args[0])).map(|(schema, name)| all.reaches(schema, &name)).into())
    }),
    ("pg_type_is_visible", OF_OID, Bool, type_is_visible),
    ("pg_function_is_visible", OF_OID, Bool, |_, args| {
        Ok(proc_name(oid(&args[0])).map(|_| true).into())
    }),
    ("pg_collation_is_visible", OF_OID, Bool, is_built_in),
    ("pg_opclass_is_visible", OF_OID, Bool, is_built_in),
    ("pg_opfamily_is_visible", OF_OID, Bool, is_built_in),
    ("pg_relation_is_publishable", &[&[Type::Reg(Reg::Class)]], Bool, |all, args| {
        Ok(all.class(oid(&args[0])).map(|_| false).into())
    }),
    ("pg_tablespace_location", OF_OID, Text, |_, _| Ok("".into())),
    ("pg_my_temp_schema", NO_ARGS, Oid, |_, _| Ok(0_i64.into())),
    ("pg_is_other_temp_schema", OF_OID, Bool, |_, _| Ok(false.into())),
    // These are about kinds of object that Weir doesn't have.
    ("pg_get_ruledef", PERHAPS_PRETTY, Text, nothing),
    ("pg_get_triggerdef", PERHAPS_PRETTY, Text, nothing),
    ("pg_get_partkeydef", OF_OID, Text, nothing),
    ("pg_get_partition_constraintdef", OF_OID, Text, nothing),
    ("pg_get_statisticsobjdef", OF_OID, Text, nothing),
    ("pg_get_statisticsobjdef_columns", OF_OID, Text, nothing),
    ("pg_get_functiondef", OF_OID, Text, nothing),
    ("pg_get_function_arguments", OF_OID, Text, nothing),
    ("pg_get_function_identity_arguments", OF_OID, Text, nothing),
    ("pg_get_function_result", OF_OID, Text, nothing),
    ("pg_get_function_sqlbody", OF_OID, Text, nothing),
    ("pg_stat_get_numscans", OF_OID, Type::Int8, nothing),
    ("pg_conversion_is_visible", OF_OID, Bool, nothing),
    ("pg_operator_is_visible", OF_OID, Bool, nothing),
    ("pg_statistics_obj_is_visible", OF_OID, Bool, nothing),
];

pub fn function(name: &str) -> Option<Declared> {
    let (name, overloads, returns, body) = FUNCTIONS.iter().find(|function| function.0 == name)?;
    Some((*name, overloads.iter().map(|params| params.to_vec()).collect(), returns.clone(), *body))
}

fn nothing(_: &Objects, _: &[Datum]) -> Result<Datum> {
    Ok(Datum::Null)
}

fn is_built_in(_: &Objects, args: &[Datum]) -> Result<Datum> {
    Ok((1..RelationId::NEW.oid()).contains(&oid(&args[0])).then_some(true).into())
}

fn is_pretty(args: &[Datum]) -> bool {
    args.last() == Some(&Datum::Bool(true))
}

fn type_name(oid: u32, modifier: Option<i32>) -> String {
    Type::name_of(oid, modifier).unwrap_or_else(|| if oid == 0 { "-" } else { "???" }.to_owned())
}

fn format_type(_: &Objects, args: &[Datum]) -> Result<Datum> {
    Ok(type_name(oid(&args[0]), args[1].as_int().map(|modifier| modifier as i32)).into())
}

fn type_names(_: &Objects, args: &[Datum]) -> Result<Datum> {
    let types = args[0].as_array().unwrap_or_default().iter();
    Ok(types.map(|ty| type_name(oid(ty), None)).join(", ").into())
}

fn type_is_visible(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let oid = oid(&args[0]);
    let made = objects.catalog.by_oid(oid).filter(|found| matches!(found.kind, Kind::Type));
    let made = made.map(|alias| objects.path.contains(&alias.schema));
    Ok(made.or(Type::name_of(oid, None).map(|_| true)).into())
}

fn role_name(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let oid = oid(&args[0]);
    let name = objects.role(oid).map(|role| role.name.clone());
    Ok(name.unwrap_or_else(|| format!("unknown (OID={oid})")).into())
}

/// Unlike a cast, it gives NULL for a name that nothing has.
fn look_up(objects: &Objects, reg: Reg, args: &[Datum]) -> Result<Datum> {
    const MISSING: [SqlState; 4] = [
        SqlState::UNDEFINED_TABLE,
        SqlState::UNDEFINED_OBJECT,
        SqlState::UNDEFINED_FUNCTION,
        SqlState::INVALID_SCHEMA_NAME,
    ];
    match objects.find(reg, args[0].as_text().unwrap_or_default()) {
        Err(error) if MISSING.contains(&error.code) => Ok(Datum::Null),
        found => found.map(|oid| i64::from(oid).into()),
    }
}

/// The oid of a relation that is given by that or by its name.
pub fn class_oid(objects: &Objects, given: &Datum) -> Result<u32> {
    given.as_text().map_or(Ok(oid(given)), |name| objects.find(Reg::Class, name))
}

pub fn column_named(relation: &Relation, name: &str) -> Result<usize> {
    relation.visible().iter().position(|column| column.name == name).ok_or_else(|| {
        let message = format!("column \"{name}\" of relation \"{}\" does not exist", relation.name);
        SqlError::new(SqlState::UNDEFINED_COLUMN, message)
    })
}

/// The position of the column that an `attnum` counts to.
pub fn position(number: &Datum) -> Option<usize> {
    usize::try_from(number.as_int()? - 1).ok()
}

fn index_definition(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let Some(index) = objects.catalog.indexing(oid(&args[0])) else { return Ok(Datum::Null) };
    Ok(match args.get(1).filter(|column| column.as_int() != Some(0)) {
        Some(column) => {
            let name = position(column).and_then(|at| index.columns.get(at));
            name.cloned().unwrap_or_default().into()
        }
        None if is_pretty(args) => {
            index.definition(&objects.shortest(index.table.schema, &index.table.name)).into()
        }
        None => objects.catalog.index_definition(oid(&args[0])).into(),
    })
}

fn constraint_definition(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    Ok(match objects.catalog.check_condition(oid(&args[0])) {
        Some(condition) if is_pretty(args) => format!("CHECK ({condition})").into(),
        _ => objects.catalog.constraint_definition(oid(&args[0])).into(),
    })
}

fn view_definition(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let view = objects.relation(class_oid(objects, &args[0])?);
    Ok(view.and_then(|view| objects.catalog.view_definition(&view)).into())
}

fn serial_sequence(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let Some(table) = objects.relation(class_oid(objects, &args[0])?) else {
        return Ok(Datum::Null);
    };
    let column = column_named(&table, args[1].as_text().unwrap_or_default())?;
    let sequence = objects.catalog.sequence_of(table.id, column).map(|found| found.0);
    Ok(sequence.map(|sequence| objects.catalog.in_schema(sequence.schema, &sequence.name)).into())
}

fn comment(object: Option<&Relation>, column: Option<usize>) -> Result<Datum> {
    let found = object.and_then(|object| object.comments.iter().find(|it| it.0 == column));
    Ok(found.map(|comment| comment.1.as_str()).into())
}

fn object_comment(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let oid = oid(&args[0]);
    let object = match args.get(1).and_then(Datum::as_text) {
        None => objects.catalog.by_oid(oid),
        Some("pg_class") => objects.relation(oid),
        Some("pg_namespace") => objects.schema(oid),
        Some("pg_type") => objects.catalog.by_oid(oid).filter(|it| matches!(it.kind, Kind::Type)),
        Some(_) => None,
    };
    comment(object.as_deref(), None)
}

fn role_comment(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let role = objects.role(oid(&args[0])).filter(|_| args[1].as_text() == Some("pg_authid"));
    comment(role.as_deref(), None)
}

/// Column 0 is the relation itself.
fn column_comment(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let relation = objects.relation(oid(&args[0])).filter(|_| args[1].as_int() >= Some(0));
    comment(relation.as_deref(), position(&args[1]))
}
