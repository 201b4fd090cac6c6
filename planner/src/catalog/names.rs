//! How a name finds its relation: in a schema, along the search path, or as it once did.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::Result;

use super::{Catalog, Privilege, Relation, RelationId, SystemView};

/// What a name in a plain view's text stood for when the view was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub written: Vec<String>,
    pub id: RelationId,
    /// The names that the relation's schema and its visible columns then had.
    pub schema: String,
    pub columns: Vec<String>,
}

/// The names in a value of `search_path`, or `None` if it is no list of names.
pub fn listed_schemas(text: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        if !names.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
        let mut pieces = Vec::new();
        // A doubled quote ends one piece and begins the next.
        while let Some(quoted) = rest.strip_prefix('"') {
            let (piece, after) = quoted.split_once('"')?;
            pieces.push(piece);
            rest = after;
        }
        if pieces.is_empty() {
            let bare = rest.split([',', ' ', '\t', '\n']).next().filter(|bare| !bare.is_empty())?;
            names.push(bare.to_ascii_lowercase());
            rest = &rest[bare.len()..];
        } else {
            names.push(pieces.join("\""));
        }
        rest = rest.trim_start();
    }
    Some(names)
}

impl Catalog {
    /// The schemas in a value of `search_path` that exist, and that `role` may use.
    pub fn search_path(&self, setting: &str, role: RelationId) -> Vec<RelationId> {
        let mut path = Vec::new();
        for name in listed_schemas(setting).unwrap_or_default() {
            let schema = match name.as_str() {
                // The first role has the name of the system's schema, which isn't its own.
                "$user" => self
                    .get(role)
                    .and_then(|role| self.schema_named(&role.name))
                    .filter(|schema| schema.id != RelationId::WEIR),
                name => self.schema_named(name),
            };
            let usable = schema.filter(|schema| self.allows(role, Privilege::Usage, schema));
            path.extend(usable.map(|schema| schema.id).filter(|id| !path.contains(id)));
        }
        path
    }

    /// A search path in full: `pg_catalog` comes first, unless the path has a place for it.
    pub fn searched(path: &[RelationId]) -> impl Iterator<Item = RelationId> {
        let implied = Some(RelationId::PG_CATALOG).filter(|schema| !path.contains(schema));
        implied.into_iter().chain(path.iter().copied())
    }

    /// The relation or system view that a bare name stands for.
    pub fn on_path(&self, path: &[RelationId], name: &str) -> Option<Arc<Relation>> {
        Self::searched(path).find_map(|schema| self.find_in(schema, name))
    }

    /// As [`named`](Self::named), for system views too.
    pub fn find_in(&self, schema: RelationId, name: &str) -> Option<Arc<Relation>> {
        self.named(schema, name).cloned().or_else(|| SystemView::named(schema, name).map(Arc::new))
    }

    pub fn referred(&self, reference: &Reference) -> Option<Arc<Relation>> {
        self.get(reference.id).cloned().or_else(|| {
            let schema = self.schema_named(&reference.schema)?;
            SystemView::named(schema.id, reference.written.last()?).map(Arc::new)
        })
    }

    /// A name as listings show it: after its schema's, unless that is `public`.
    pub fn listed_name(&self, schema: RelationId, name: &str) -> String {
        match self.get(schema).filter(|_| schema != RelationId::PUBLIC) {
            Some(schema) => format!("{}.{name}", schema.name),
            None => name.to_owned(),
        }
    }

    /// Whether `new` may take the place of `old`, perhaps under another name.
    pub fn check_amendment(&self, old: &Arc<Relation>, new: &Relation) -> Result<()> {
        self.check_is_current(old)?;
        if (old.schema, &old.name) == (new.schema, &new.name) { Ok(()) } else { self.admit(new) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_a_list_of_names() {
        let listed = listed_schemas(r#" "$user",Sales , "a ""b"", c","" "#).unwrap();
        assert_eq!(listed, ["$user", "sales", "a \"b\", c", ""]);
        assert_eq!(listed_schemas(" "), Some(Vec::new()));
        for text in ["a,", ",a", "a b", "a,,b", "\"a", "\"a\"b"] {
            assert_eq!(listed_schemas(text), None, "{text}");
        }
    }
}
