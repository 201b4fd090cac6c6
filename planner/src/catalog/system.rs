//! The views of schema `weir`, whose rows the server supplies.

use serde::{Deserialize, Serialize};
use weir_types::{Field, Type};

use super::{Kind, Relation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SystemView {
    Errors,
    Sources,
    Views,
    Nodes,
}

impl SystemView {
    pub fn named(name: &str) -> Option<Relation> {
        use Type::{Int4, Int8, Text};
        let (view, columns): (_, &[(&str, Type)]) = match name {
            "errors" => (
                Self::Errors,
                &[
                    ("object", Text),
                    ("topic", Text),
                    ("partition", Int4),
                    ("position", Int8),
                    ("error", Text),
                    ("payload", Text),
                ],
            ),
            "sources" => (
                Self::Sources,
                &[
                    ("name", Text),
                    ("topic", Text),
                    ("partition", Int4),
                    ("position", Int8),
                    ("lag", Int8),
                    ("status", Text),
                ],
            ),
            "views" => (
                Self::Views,
                &[
                    ("name", Text),
                    ("status", Text),
                    ("rows", Int8),
                    ("state_bytes", Int8),
                    ("definition", Text),
                ],
            ),
            "nodes" => (Self::Nodes, &[("address", Text), ("role", Text), ("shards", Int4)]),
            _ => return None,
        };
        let columns = columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect();
        Some(Relation::new(name.to_owned(), columns, Kind::System(view), String::new()))
    }
}
