//! Runs the cases of `tests/clients/`, each against a server of its own.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{ENDLESS, FAILS_LATE, PASSWORD, Stage};
use crate::harness::daemon::{program, python, stdout};

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| python("adbc_driver_flightsql"));

fn run(stage: &Stage, script: &str, case: &str) {
    let mut python = Command::new(&*PYTHON);
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients"));
    python.args(["-B", "-c", &format!("import {script}; {script}.{case}()")]);
    python.env("HTTP", stage.url(["http", "https"], stage.served.http));
    python.env("FLIGHT", stage.url(["grpc", "grpc+tls"], stage.served.flight));
    python.envs([("PASSWORD", PASSWORD), ("FAILS_LATE", FAILS_LATE), ("ENDLESS", ENDLESS), ("no_proxy", "localhost")]);
    python.envs(stage.certificates.iter().map(|folder| ("ROOT_CERTIFICATE", folder.path("root.crt"))));
    stdout(python.env("CHROMIUM", program("chromium")), "");
}

macro_rules! cases {
    ($script:ident: $($case:ident)*) => {
        mod $script {$(
            #[test]
            fn $case() {
                super::run(&super::Stage::new(), stringify!($script), stringify!($case));
            }
        )*}
    };
}

cases! { flight_sql:
    queries_keep_their_types_and_their_announced_schema prepared_statements_take_new_parameters
    metadata_lists_what_the_user_may_read credentials_and_tickets_are_checked errors_are_told_early_and_late
    a_partial_result_is_refused_by_default a_partial_result_is_labelled_if_allowed
    leaving_or_cancelling_ends_a_query
}

cases! { console:
    runs_queries_and_shows_data_as_text follows_a_query_live edits_and_tries_rules shows_a_user_only_their_own
}

cases! { standards: replies_match_their_description metrics_are_read_by_prometheus arrow_is_read_by_pyarrow }

#[test]
fn flight_takes_only_tls_when_there_is_a_certificate() {
    run(&Stage::secure(), "flight_sql", "tls_is_required");
}
