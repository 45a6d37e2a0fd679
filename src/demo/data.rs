//! The demo's tables, as CSV. They are the same on every run.

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const CUSTOMERS: u32 = 2_000;
const ORDERS: u32 = 60_000;

/// The first this many customers place three orders in four.
const WHOLESALERS: u32 = 20;

const PLACES: [&str; 10] = ["Alder", "Birch", "Cedar", "Delta", "Elm", "Fir", "Glacier", "Harbor", "Island", "Juniper"];
const TRADES: [&str; 7] = ["Books", "Cycles", "Foods", "Lamps", "Paper", "Tools", "Toys"];

pub struct Tables {
    pub wholesalers: String,
    pub orders: String,
    pub parcels: String,
}

pub fn generate() -> Tables {
    let mut random = StdRng::seed_from_u64(0);
    let mut tables = Tables {
        wholesalers: "id,name\n".to_owned(),
        orders: "id,customer_id,total,track_no\n".to_owned(),
        parcels: "track_no,status,days\n".to_owned(),
    };
    for id in 0..WHOLESALERS {
        let (place, trade) = (PLACES[id as usize % PLACES.len()], TRADES[id as usize % TRADES.len()]);
        writeln!(tables.wholesalers, "{id},{place} {trade}").ok();
    }
    for id in 0..ORDERS {
        let buyers = if random.random_ratio(3, 4) { WHOLESALERS } else { CUSTOMERS };
        let (customer, total) = (random.random_range(0..buyers), random.random_range(5..500));
        writeln!(tables.orders, "{id},{customer},{total},1Z{id:08}").ok();
        let (status, days) = match random.random_range(0..20) {
            0 => ("Delayed", random.random_range(6..60)),
            1..4 => ("In transit", random.random_range(1..6)),
            _ => ("Delivered", random.random_range(1..6)),
        };
        writeln!(tables.parcels, "1Z{id:08},{status},{days}").ok();
    }
    tables
}
