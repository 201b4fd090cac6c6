//! What a schema tells of its values' type, in a form that can be combined with another's.

use weir_types::{Field, Type};

pub enum Form<'a> {
    /// Nothing is told, so another schema for the same value may narrow it.
    Any,
    /// It has more in it than a SQL type can list, whatever else is told.
    Open,
    /// There is no value but null, which every type has.
    Null,
    Scalar(Type),
    Array(Box<Form<'a>>),
    /// Its properties, and the form of its other members if the schema gives them one.
    Object(Vec<Property<'a>>, Option<Box<Form<'a>>>),
}

pub struct Property<'a> {
    pub name: &'a str,
    /// Its position, as Kafka Connect has it.
    pub index: Option<u32>,
    pub form: Form<'a>,
}

impl<'a> Form<'a> {
    /// The form of what both schemas allow.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Form::Any, form) | (form, Form::Any) => form,
            (Form::Null, _) | (_, Form::Null) => Form::Null,
            (Form::Scalar(a), Form::Scalar(b)) => Form::Scalar(match (a, b) {
                (Type::Int8, Type::Float8) => Type::Int8,
                // These are the types that no annotation has narrowed.
                (Type::Text | Type::Int8 | Type::Float8, narrowed) | (narrowed, _) => narrowed,
            }),
            (Form::Array(a), Form::Array(b)) => Form::Array(Box::new(a.and(*b))),
            (Form::Object(a, rest_a), Form::Object(b, rest_b)) => {
                let rest = match (rest_a, rest_b) {
                    (Some(a), Some(b)) => Some(Box::new(a.and(*b))),
                    (a, b) => a.or(b),
                };
                Form::Object(merge(a, b, Self::and), rest)
            }
            _ => Form::Open,
        }
    }

    /// The form of what either schema allows. Objects pool their properties.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Form::Null, form) | (form, Form::Null) => form,
            (Form::Open, _) | (_, Form::Open) => Form::Open,
            (Form::Scalar(a), Form::Scalar(b)) => wider(a, b).map_or(Form::Any, Form::Scalar),
            (Form::Array(a), Form::Array(b)) => Form::Array(Box::new(a.or(*b))),
            (Form::Object(a, rest_a), Form::Object(b, rest_b)) => {
                let rest = match (rest_a, rest_b) {
                    (Some(a), Some(b)) => Some(a.or(*b)),
                    (None, None) if a.is_empty() == b.is_empty() => None,
                    _ => Some(Form::Open),
                };
                Form::Object(merge(a, b, Self::or), rest.map(Box::new))
            }
            _ => Form::Any,
        }
    }

    /// The type of a whole record, whose properties are columns even if it may have other members.
    pub fn into_record(self) -> Type {
        match self {
            Form::Object(properties, _) if !properties.is_empty() => structure(properties),
            other => other.into_type(),
        }
    }

    fn into_type(self) -> Type {
        match self {
            Form::Scalar(ty) => ty,
            Form::Array(items) if items.is_told() => Type::array(items.into_type()),
            Form::Object(properties, None) if !properties.is_empty() => structure(properties),
            Form::Object(properties, Some(rest)) if properties.is_empty() && rest.is_told() => {
                Type::map(Type::Text, rest.into_type())
            }
            _ => Type::Jsonb,
        }
    }

    fn is_told(&self) -> bool {
        !matches!(self, Form::Any | Form::Open | Form::Null)
    }
}

fn structure(mut properties: Vec<Property>) -> Type {
    properties.sort_by_key(|property| property.index.unwrap_or(u32::MAX));
    let field = |property: Property| Field::new(property.name, property.form.into_type());
    Type::structure(properties.into_iter().map(field).collect())
}

fn merge<'a>(
    mut merged: Vec<Property<'a>>,
    others: Vec<Property<'a>>,
    combine: fn(Form<'a>, Form<'a>) -> Form<'a>,
) -> Vec<Property<'a>> {
    for other in others {
        match merged.iter_mut().find(|property| property.name == other.name) {
            Some(same) => {
                same.form = combine(std::mem::replace(&mut same.form, Form::Any), other.form);
                same.index = same.index.or(other.index);
            }
            None => merged.push(other),
        }
    }
    merged
}

/// A type that holds the values of both.
fn wider(a: Type, b: Type) -> Option<Type> {
    use Type::{Float4, Float8, Int2, Int4, Int8, Text, Uuid};
    match (a, b) {
        (a, b) if a == b => Some(a),
        (Int2 | Int4 | Int8, Int2 | Int4 | Int8) => Some(Int8),
        (Int2 | Int4 | Int8 | Float4 | Float8, Int2 | Int4 | Int8 | Float4 | Float8) => {
            Some(Float8)
        }
        (Text | Uuid | Type::Timestamptz, Text | Uuid | Type::Timestamptz) => Some(Text),
        _ => None,
    }
}
