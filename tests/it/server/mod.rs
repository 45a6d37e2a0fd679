//! `tukwila serve`, through real clients.

mod setup;
mod web;
