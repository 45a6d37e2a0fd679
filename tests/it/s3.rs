//! Files in S3.

use crate::harness::s3::Bucket;
use crate::harness::{Project, data};

#[test]
fn a_glob_lists_the_bucket_and_partitions_rule_out_objects() {
    let bucket = Bucket::create();
    for (year, id) in [(2023, 1), (2024, 2), (2025, 3)] {
        let csv = format!("id\n{id}\n");
        bucket.put(&format!("sales/year%3D{year}/part%201.csv"), csv.as_bytes());
        bucket.put(&format!("sales/year%3D{year}/_SUCCESS"), b"");
    }
    let project = bucket.project();
    let outcome =
        project.query(&format!("select id, year from 's3://{}/sales/*/*.csv' where year > 2023", bucket.name));
    assert_eq!(outcome.sorted_rows(), ["2,2024", "3,2025"]);
    assert!(
        project.query(&format!("select * from 's3://{}/sales/*.csv'", bucket.name)).error().contains("no file matches")
    );
}

#[test]
fn parquet_is_read_in_ranges_with_the_keys_of_the_catalog() {
    let bucket = Bucket::create();
    let rows = data::batch("select value as id, md5(value::text) as pad from generate_series(1, 20000)");
    bucket.put("t.parquet", &data::parquet(&rows, 2000));
    let project = Project::with_catalog(&format!(
        "[tables.t]\nurl = 's3://{}/t.parquet'\ns3 = {{ endpoint = '{}', access_key_id = 'a', secret_access_key = 'b' }}",
        bucket.name, bucket.endpoint
    ));
    let outcome = project.query("select count(pad) from t where id <= 10");
    assert_eq!(outcome.rows(), ["10"]);
    assert!(outcome.requests().iter().all(|request| request.contains("bytes=")), "{:?}", outcome.requests());
    assert_eq!(outcome.requests().len(), 2);
}

#[test]
fn without_keys_requests_are_not_signed() {
    let bucket = Bucket::create();
    bucket.publish("open.csv", b"id\n1\n");
    bucket.put("closed.csv", b"id\n1\n");
    let project = Project::new().env("AWS_ENDPOINT_URL", &bucket.endpoint);
    assert_eq!(project.query(&format!("select id from 's3://{}/open.csv'", bucket.name)).rows(), ["1"]);
    let refused = project.query(&format!("select id from 's3://{}/closed.csv'", bucket.name));
    assert!(refused.error().contains("AWS_ACCESS_KEY_ID"), "{}", refused.stderr);
}

#[test]
fn a_missing_bucket_or_object_is_named_without_a_secret() {
    let bucket = Bucket::create();
    for place in [format!("s3://{}/gone.csv", bucket.name), "s3://no-such-bucket/*.csv".to_owned()] {
        let outcome = bucket.project().query(&format!("select * from '{place}'"));
        assert!(outcome.error().contains("404"), "{}", outcome.stderr);
        assert!(!format!("{}{:?}", outcome.stderr, outcome.trace).contains("canary7"));
    }
}

#[test]
fn copy_writes_an_object_whole_or_not_at_all() {
    let bucket = Bucket::create();
    let (project, place) = (bucket.project(), format!("s3://{}/out/t.parquet", bucket.name));
    project.query(&format!("copy (select 1 as n) to '{place}'")).text();
    project.query(&format!("copy (select 1 / (3 - value) as n from generate_series(1, 5)) to '{place}'")).error();
    assert_eq!(project.query(&format!("select n from '{place}'")).rows(), ["1"]);
}

#[test]
fn the_marker_of_a_folder_is_no_file() {
    let bucket = Bucket::create();
    bucket.put("sales/old/", b"");
    bucket.put("sales/old/t.csv", b"id\n1\n");
    assert_eq!(bucket.project().query(&format!("select id from 's3://{}/sales/**/*'", bucket.name)).rows(), ["1"]);
}
