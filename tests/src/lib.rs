//! End-to-end tests: the built server, over the wire, beside real Kafka and real PostgreSQL.
//!
//! They are one binary, so that they share one broker and are linked once.
#![cfg(test)]

mod activity;
mod backfill;
mod backup;
mod clients;
mod cluster;
mod console;
mod copy;
mod debezium;
mod docs;
mod faults;
mod formats;
mod fuzz;
mod harness;
mod history;
mod indexes;
mod kafka;
mod ksqldb;
mod limits;
mod lookups;
mod messy;
mod observability;
mod plans;
mod protocol;
mod random;
mod replacing;
mod scripts;
mod security;
mod sliding;
mod sources;
mod spilling;
mod subscribe;
mod tpch;
mod upgrade;
mod writes;
