//! All integration tests, in one binary so that DataFusion is linked once.

mod cli;
mod files;
mod harness;
mod http_files;
mod s3;
mod sql;
