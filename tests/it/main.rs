//! All integration tests, in one binary so that DataFusion is linked once.

mod arithmetic;
mod cli;
mod database;
mod dialect;
mod differential;
mod docs;
mod explain;
mod files;
mod harness;
mod http_files;
mod library;
mod limits;
mod members;
mod memory;
mod partial;
mod planning;
mod rest;
mod rules;
mod s3;
mod secrets;
mod server;
mod sql;
mod statements;
mod text;
mod windows;
mod workers;
