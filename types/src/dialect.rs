//! Whose meaning holds where PostgreSQL and ksqlDB read the same text differently.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Postgres,
    Ksqldb,
}

impl Dialect {
    /// Turns a stored name into the dialect's, or back. Weir folds names down and ksqlDB folds
    /// them up, so for ksqlDB a name that is all of one case takes the other. Only ASCII letters
    /// count, since the case of others can't always be changed back.
    pub fn spell(self, name: &str) -> String {
        let has = |case: fn(&u8) -> bool| name.as_bytes().iter().any(case);
        match self {
            Dialect::Ksqldb if !has(u8::is_ascii_uppercase) => name.to_ascii_uppercase(),
            Dialect::Ksqldb if !has(u8::is_ascii_lowercase) => name.to_ascii_lowercase(),
            _ => name.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_twice_gives_the_name_back() {
        for (stored, shown) in [("id_1", "ID_1"), ("userId", "userId"), ("maß", "MAß"), ("", "")]
        {
            assert_eq!(Dialect::Ksqldb.spell(stored), shown);
            assert_eq!(Dialect::Ksqldb.spell(shown), stored);
            assert_eq!(Dialect::Postgres.spell(stored), stored);
        }
    }
}
