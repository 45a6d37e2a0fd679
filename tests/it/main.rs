//! All integration tests, in one binary so that DataFusion is linked once.

mod arithmetic;
mod cli;
mod files;
mod harness;
mod http_files;
mod memory;
mod rest;
mod rules;
mod s3;
mod sql;
mod text;
