//! `tukwila serve`, through real clients.

mod pg;
mod setup;
mod web;
