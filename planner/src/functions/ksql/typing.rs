//! The types of generic functions, which unlike PostgreSQL's keep a decimal's precision and scale.

use weir_types::Type;

use crate::cast::{self, Context};
use crate::functions::registry::Param;

/// The most digits that Weir's decimals hold. ksqlDB's have no limit.
const MAX_PRECISION: u32 = 38;

/// What the arguments become, and the result's type.
pub(super) type Typed = Option<(Vec<Type>, Type)>;

/// The digits that a type holds before and after the point.
#[derive(Clone, Copy)]
pub(super) struct Digits {
    pub whole: u32,
    pub scale: u32,
}

impl Digits {
    pub fn of(ty: &Type) -> Option<Self> {
        let (whole, scale) = match ty {
            Type::Int2 | Type::Int4 => (10, 0),
            Type::Int8 => (19, 0),
            Type::Numeric(Some((precision, scale))) => (precision.saturating_sub(*scale), *scale),
            _ => return None,
        };
        Some(Self { whole: whole.into(), scale: scale.into() })
    }

    /// Enough for the values of both.
    pub fn covering(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }

    /// A type that is too long keeps its scale only if that leaves half its digits for the rest.
    pub fn decimal(self) -> Type {
        let precision = self.whole + self.scale;
        if precision > MAX_PRECISION && self.scale > MAX_PRECISION / 2 {
            return Type::NUMERIC;
        }
        Type::Numeric(Some((precision.clamp(1, MAX_PRECISION) as u8, self.scale as u8)))
    }
}

pub(super) fn converts(from: &Type, to: &Type) -> bool {
    cast::context(from, to) == Some(Context::Implicit)
}

/// The type that holds the values of all these, or text if all are NULL.
pub(super) fn shared<'a>(types: impl IntoIterator<Item = &'a Type>) -> Option<Type> {
    let ty = types.into_iter().try_fold(Type::Unknown, |so_far, ty| wider(&so_far, ty))?;
    Some(if ty == Type::Unknown { Type::Text } else { ty })
}

fn wider(a: &Type, b: &Type) -> Option<Type> {
    match (a, b, Digits::of(a).zip(Digits::of(b))) {
        _ if a == b => Some(a.clone()),
        (Type::Unknown, known, _) | (known, Type::Unknown, _) => Some(known.clone()),
        (Type::Array(a), Type::Array(b), _) => wider(a, b).map(Type::array),
        (Type::Numeric(_), _, Some((a, b))) | (_, Type::Numeric(_), Some((a, b))) => {
            Some(a.covering(b).decimal())
        }
        _ if converts(b, a) => Some(a.base()),
        _ => converts(a, b).then(|| b.base()),
    }
}

/// Fits arguments to parameters, as the binder would but for keeping precision and scale.
pub(super) fn polymorphic(types: &[Type], params: &[Param], returns: Param) -> Typed {
    if types.len() != params.len() {
        return None;
    }
    let mut elements = Vec::new();
    for (ty, param) in types.iter().zip(params).filter(|(ty, _)| **ty != Type::Unknown) {
        match param {
            Param::Is(wanted) if !converts(ty, wanted) => return None,
            Param::Array => elements.push(ty.element()?),
            Param::Element => elements.push(ty),
            _ => {}
        }
    }
    let element = shared(elements)?;
    Some((params.iter().map(|param| param.given(&element)).collect(), returns.given(&element)))
}
