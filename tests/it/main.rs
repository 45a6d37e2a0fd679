//! All integration tests, in one binary so that DataFusion is linked once.

mod arithmetic;
mod cli;
mod explain;
mod database;
mod files;
mod harness;
mod http_files;
mod members;
mod memory;
mod partial;
mod rest;
mod rules;
mod s3;
mod sql;
mod text;
