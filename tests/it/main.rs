//! All integration tests, in one binary so that DataFusion is linked once.

mod arithmetic;
mod bad_input;
mod cli;
mod database;
mod dialect;
mod explain;
mod differential;
mod files;
mod harness;
mod http_files;
mod library;
mod members;
mod memory;
mod partial;
mod rest;
mod rules;
mod planning;
mod s3;
mod sql;
mod statements;
mod text;
