//! Some damage to a file makes the parquet and arrow crates panic. Here that becomes an error like any other.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use datafusion::arrow::error::ArrowError;

thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });

/// Runs a decoder, which must not be used again after an error.
pub fn contain<T, E: From<ArrowError>>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !DECODING.get() {
                report(panic);
            }
        }));
    });
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    outcome.unwrap_or_else(|_| Err(ArrowError::ParseError("the file is damaged".to_owned()).into()))
}
