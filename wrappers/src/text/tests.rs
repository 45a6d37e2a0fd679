//! Files in, rows out. Each file is read whole and in small pieces, which must agree.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext, lit};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tukwila_algebra::{Abilities, Batches, Link, Namer, Reading, Rel, Scan, Table};
use tukwila_monitor::{Monitor, Rulebook};

use super::Format::{Csv, Json};
use super::*;
use crate::ScanContext;

#[derive(Debug)]
struct Nowhere;

impl Abilities for Nowhere {
    fn name(&self) -> &str {
        "t"
    }
    fn reading(&self) -> Reading {
        Reading::Whole
    }
    fn link(&self) -> Option<Link> {
        None
    }
    fn accepts(&self, _: &Rel) -> bool {
        true
    }
    fn explain(&self, _: &Rel) -> String {
        String::new()
    }
}

struct Query {
    layout: Arc<Layout>,
    scan: Scan,
    monitor: Monitor,
}

impl Query {
    fn over(reader: &Reader, bytes: &[u8]) -> Result<Self, String> {
        let head = Head { place: "t", bytes, whole: true, length: None };
        let layout = reader.describe(head).map_err(|error| error.to_string())?.unwrap();
        let (source, description) = (Arc::new(Nowhere), layout.description());
        let table = Table { name: "t".into(), source, source_id: 0, relation: 0, description, share_keys: true };
        let monitor = Monitor::start(&Rulebook::builtin(), Default::default());
        Ok(Self { layout, scan: Scan::whole(Arc::new(table), &mut Namer::default()), monitor })
    }

    fn partitions(&self, bytes: stream::BoxStream<'static, Result<Bytes>>) -> Result<Vec<Batches>, String> {
        let session = Arc::new(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3)).state());
        let context = ScanContext { part: self.monitor.query(), session, estimated_rows: None };
        self.layout.read("t", bytes, &self.scan, &context).map_err(|error| error.to_string())
    }

    /// Pauses after each piece of `size`.
    async fn rows(&self, bytes: &[u8], size: usize) -> Result<Vec<String>, String> {
        let pieces: Vec<_> = bytes.chunks(size).map(Bytes::copy_from_slice).collect();
        let pieces = stream::iter(pieces).then(|piece| tokio::task::yield_now().map(|()| Ok(piece)));
        let batches = stream::select_all(self.partitions(pieces.boxed())?).try_collect::<Vec<_>>().await;
        let mut rows = vec![];
        for batch in batches.map_err(|error| error.to_string())? {
            for row in 0..batch.num_rows() {
                let cell = |column: &datafusion::arrow::array::ArrayRef| match column.is_null(row) {
                    true => "∅".into(),
                    false => array_value_to_string(column, row).unwrap(),
                };
                rows.push(batch.columns().iter().map(cell).join("|"));
            }
        }
        Ok(rows)
    }
}

/// Sets the options of one case.
type Set = fn(&mut Options);
const DEFAULT: Set = |_| {};

fn reader(format: Format, set: Set) -> Reader {
    let mut options = Options::default();
    set(&mut options);
    Reader::new(format, options)
}

fn declare(options: &mut Options, column: &str, kind: &str) {
    options.columns.insert(column.into(), kind.to_owned().try_into().unwrap());
}

/// The header and the rows, joined by ` / `, or the error.
async fn show(format: Format, options: Set, bytes: &[u8]) -> String {
    let shown = async {
        let query = Query::over(&reader(format, options), bytes)?;
        let rows = query.rows(bytes, usize::MAX).await;
        assert_eq!(rows.as_ref().ok(), query.rows(bytes, 1).await.ok().as_ref());
        let header = query.scan.output.iter().map(|column| column.label()).join("|");
        Ok([header].into_iter().chain(rows?).join(" / "))
    };
    shown.await.unwrap_or_else(|error: String| error)
}

async fn check(format: Format, cases: &[(Set, &str, &str)]) {
    for (options, text, expected) in cases {
        let shown = show(format, *options, text.as_bytes()).await;
        let is_error = expected.starts_with("t, line");
        assert!(if is_error { shown.contains(expected) } else { shown == *expected }, "{text:?} gave {shown}");
    }
}

#[tokio::test]
async fn files_as_people_save_them_give_the_clean_rows() {
    let clean = "id|name|price|day / 1|Zoë|1200.5|2024-03-25 / 2|∅|∅|2024-04-01";
    let files = [
        "id,name,price,day\n1,Zoë,1200.5,2024-03-25\n2,,,2024-04-01\n",
        "\u{feff}id,name,price,day\r\n1,Zoë,1200.5,2024-03-25\r\n\r\n2,,NA,2024-04-01",
        "id, name, price, day\n1, \"Zoë\", \"1,200.5\", 2024-03-25\n2, , , 2024-04-01\n",
        "id,name,price,day\r1,Zoë,1200.5,2024-03-25\r2,,,2024-04-01\r",
        "id;name;price;day\n1;Zoë;1.200,50;25.03.2024\n2;;;01.04.2024\n",
        "id\tname\tprice\tday\n1\tZoë\t1200.5\t3/25/2024\n2\t\t\\N\t4/1/2024\n",
        "Price list\n\n id , name ,price,day\n 1 ,Zoë,\"1,200.50\",25 Mar 2024\n2,,-,1 Apr 2024\n",
        "Price list\n\nid;name;price;day\n1;Zoë;1.200,50;25.03.2024\n2;;;01.04.2024\n",
        "Price list,,,\n,,,\nid,name,price,day\n1,Zoë,1200.5,2024-03-25\n2,,,2024-04-01\n",
        "\"id\",\"name\",\"price\",\"day\",\n\"1\",\"Zoë\",\"1200.5\",\"2024-03-25\",\n2,\"\",\"\",2024-04-01,\n",
    ];
    for file in files {
        assert_eq!(show(Csv, DEFAULT, file.as_bytes()).await, clean, "{file}");
    }
    let wide: Vec<u8> = files[1].encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(show(Csv, DEFAULT, &wide).await, clean);
    let legacy = encoding_rs::WINDOWS_1252.encode(files[0]).0;
    assert_eq!(show(Csv, |o| o.encoding = Some("windows-1252".into()), &legacy).await, clean);
    assert!(show(Csv, DEFAULT, &legacy).await.contains("line 2: the text is not UTF-8: set `encoding`"));
}

#[tokio::test]
async fn no_value_is_altered() {
    let cases = [
        (DEFAULT, "code\n0042\n7\n", "code / 0042 / 7"),
        (DEFAULT, "phone,land\n+4930123,NA\n+12025550,DE\n", "phone|land / +4930123|NA / +12025550|DE"),
        (DEFAULT, "n\n123456789012345678901\n2\n", "n / 123456789012345678901 / 2"),
        (DEFAULT, "n\n9007199254740993\n0.5\n", "n / 9007199254740993.0 / 0.5"),
        (DEFAULT, "n\n0.30000000000000004\n-1e-7\nNaN\n", "n / 0.30000000000000004 / -1e-7 / NaN"),
        (DEFAULT, "name\nAda King\nAlan Turing\n", "name / Ada King / Alan Turing"),
        (DEFAULT, "a,b\n5\" disk,\"x \"\"y\"\",\nz\"\n", "a|b / 5\" disk|x \"y\",\nz"),
        (DEFAULT, "1,ann\n2,bob\n", "column1|column2 / 1|ann / 2|bob"),
        (DEFAULT, "land,2023,2024\nDE,1,2\n", "land|2023|2024 / DE|1|2"),
        (DEFAULT, "a,a,\n1,2,3\n,,\n", "a|a_2|column3 / 1|2|3 / ∅|∅|∅"),
        (DEFAULT, "at\n2024-03-25T08:00:00.5+02:00\n", "at / 2024-03-25T06:00:00.500Z"),
        (DEFAULT, "at\n2024-03-25 12:05 AM\n2024-03-26\n", "at / 2024-03-25T00:05:00 / 2024-03-26T00:00:00"),
        (DEFAULT, "a,b\n", "a|b"),
        (DEFAULT, "a,b\n1, x\n", "a|b / 1| x"),
        (|o| o.empty_rows = Some(false), "a,b\n,\n1,2\n,\n", "a|b / 1|2"),
        (DEFAULT, "", ""),
        (|o| o.nulls = Some(vec!["-999".into()]), "n,s\n7,-999\n-999,NA\n", "n|s / 7|∅ / ∅|NA"),
        (|o| declare(o, "n", "bigint"), "n\n007\n", "n / 7"),
        (|o| o.date_format = Some("%d/%m/%Y".into()), "day\n01/02/2024\n", "day / 2024-02-01"),
        (|o| (o.skip, o.quote) = (Some(1), Some(String::new())), "\"title\na,b\n\"x,1\n", "a|b / \"x|1"),
    ];
    check(Csv, &cases).await;
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    let cases = [
        (DEFAULT, "day\n01/02/2024\n", "t, line 2: in column `day`, `01/02/2024` may have the day or the month first"),
        (DEFAULT, "a;n\nx;7\ny;1,234\n", "t, line 3: in column `n`, `1,234` may have a decimal mark"),
        (DEFAULT, "a,b\n1,2\n3\n", "t, line 3: the row has 1 field where the table has 2"),
        (DEFAULT, "a,b\n1,2\n3,4,5\n6,7\n", "t, line 3: the row has 3 fields"),
        (DEFAULT, "a,b\n1,\"x\n2,y\n", "t, line 2: a quote is never closed"),
        (DEFAULT, "a,b\n1,\"x\n2,\"y\"\n", "t, line 3: text follows a closing quote"),
        (|o| declare(o, "v", "decimal(5,1)"), "v\n1.25\n", "t, line 2, column `v`: `1.25` does not fit decimal"),
        (|o| declare(o, "w", "text"), "v\n1\n", "t, line 1: `columns` names `w`, but the file has `v`"),
    ];
    check(Csv, &cases).await;
}

#[tokio::test]
async fn json_is_nested_where_it_is_regular() {
    let cases = [
        (DEFAULT, "[{\"a\":1,\"b\":\"x\\\"}\\\\\"},\n {\"b\":\"\",\"a\":2.5}]\n", "a|b / 1.0|x\"}\\ / 2.5|"),
        (DEFAULT, "{\"a\":{\"x\":[1,null]}}\n{\"a\":null}\n{\n\"a\": {\"x\":[]}\n}", "a / {x: [1, ]} / ∅ / {x: []}"),
        (DEFAULT, r#"{"m":{"a":1}}{"m":{"b":1}}{"m":{"c":1}}"#, r#"m / {"a":1} / {"b":1} / {"c":1}"#),
        (DEFAULT, r#"{"v":"12","w":1,"d":"2024-01-02"}{"v":"7","w":"x"}"#, "v|w|d / 12|1|2024-01-02 / 7|x|∅"),
        (|o| declare(o, "late", "bigint"), "[]", "late"),
        (DEFAULT, "{\"a\":1}\n{\"a\":\n", "t, line 2: invalid JSON"),
        (DEFAULT, "[{\"a\":1},\n{\"a\":2}", "t, line 2: invalid JSON: the array is never closed"),
        (DEFAULT, "[{\"a\":1}\n{\"a\":2}]", "t, line 2: invalid JSON: expected `,` or `]`"),
        (DEFAULT, "[1, 2]", "t, line 1: a record must be a JSON object"),
    ];
    check(Json, &cases).await;
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(20_000), "]".repeat(20_000));
    let query = Query::over(&reader(Json, DEFAULT), deep.as_bytes()).unwrap();
    assert_eq!(query.rows(deep.as_bytes(), usize::MAX).await.unwrap()[0].len(), 40_000);
}

#[tokio::test]
async fn a_late_value_widens_its_column_or_is_named() {
    let cases = [
        (Csv, "v\n", "1\n", "0.5\n", "0.5"),
        (Csv, "v\n", "2024-01-02\n", "2024-01-02 03:04\n", "2024-01-02T03:04:00"),
        (Json, "", "{\"v\":{\"a\":1}}\n", "{\"v\":{\"b\":2}}\n", "{a: , b: 2}"),
    ];
    for (format, header, usual, late, read) in cases {
        let text = [header, &usual.repeat(SAMPLE_BYTES / usual.len() + 1), late].concat();
        let reader = reader(format, DEFAULT);
        let attempt = async || Query::over(&reader, text.as_bytes())?.rows(text.as_bytes(), usize::MAX).await;
        assert!(attempt().await.unwrap_err().contains(&format!("t, line {}, column `v`", text.lines().count())));
        assert_eq!(attempt().await.unwrap().last().unwrap(), read);
    }
    let query = Query::over(&reader(Csv, DEFAULT), b"v\n1\n").unwrap();
    let error = query.rows(b"v\n1\n0042\n", 9).await.unwrap_err();
    assert!(error.contains("line 3, column `v`: `0042` does not fit bigint") && error.contains("\"v\" = \"text\""));
}

#[tokio::test]
async fn other_files_are_matched_by_name() {
    let query = Query::over(&reader(Csv, DEFAULT), b"lo,hi\n1,9\n").unwrap();
    assert_eq!(query.rows(b"HI,lo,more\n8,2,x\n", 4).await.unwrap(), ["2|8"]);
    assert!(query.rows(b"x,y\n8,2\n", 4).await.unwrap_err().contains("no header like the table's"));
    let json = Query::over(&reader(Json, DEFAULT), br#"{"a":1}"#).unwrap();
    assert_eq!(json.rows(br#"[{"note":1,"a":2}]"#, 4).await.unwrap(), ["2"]);
    assert!(query.monitor.warnings()[0].contains("`more`") && json.monitor.warnings()[0].contains("`note`"));
}

#[tokio::test]
async fn quoted_line_breaks_survive_parallel_reading_and_filters_are_exact() {
    let text = "n,s\n".to_owned() + &(0..70_000).map(|n| format!("{n},\"x\n2,y\"\n")).join("");
    let mut query = Query::over(&reader(Csv, DEFAULT), text.as_bytes()).unwrap();
    let [n, s] = [0, 1].map(|position| query.scan.output[position].expr());
    query.scan.filters = vec![(n % lit(10_000i64)).eq(lit(7i64)), s.is_not_null()];
    for size in [usize::MAX, 300_001, 4099] {
        let rows = query.rows(text.as_bytes(), size).await.unwrap().into_iter().sorted().collect_vec();
        assert_eq!(rows, (0..7).map(|n| format!("{}|x\n2,y", n * 10_000 + 7)).sorted().collect_vec());
    }
}

#[tokio::test]
async fn rows_are_handed_on_when_the_bytes_pause() {
    let query = Query::over(&reader(Csv, DEFAULT), b"v\n1\n").unwrap();
    let stalled = stream::iter([Ok(Bytes::from("v\n1\n2\n3"))]).chain(stream::pending());
    let first = query.partitions(stalled.boxed()).unwrap().remove(0).next().await;
    assert_eq!(first.unwrap().unwrap().num_rows(), 2);
}

#[tokio::test]
async fn whatever_a_csv_writer_writes_is_read_back() {
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..40 {
        let mut field = || {
            (0..random.random_range(1..40))
                .map(|_| ["x", "é", ",", "\"", "\n", "\r"][random.random_range(0..6)])
                .join("")
        };
        let rows = (0..20).map(|_| [field(), field(), field()]).collect_vec();
        let mut writer = ::csv::Writer::from_writer(b"a,b,c\n".to_vec());
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let text = writer.into_inner().unwrap();
        let read = Query::over(&reader(Csv, DEFAULT), &text).unwrap().rows(&text, random.random_range(1..200)).await;
        assert_eq!(read.unwrap(), rows.iter().map(|row| row.join("|")).collect_vec());
    }
}

#[tokio::test]
async fn a_sheet_is_read_like_a_csv_file() {
    let text = |at: &str, text: &str| format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let cells = [
        text("B1", "Prices"),
        [text("B3", "code"), text("C3", "price"), text("D3", "day")].concat(),
        text("B4", "0042") + r#"<c r="C4"><v>1.234</v></c><c r="D4" s="1"><v>45376</v></c>"#,
        text("B6", "a,\"b\"") + r#"<c r="C6"><v>20</v></c>"#,
    ];
    let office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument";
    let root =
        format!(r#"<Relationships><Relationship Id="a" Type="{office}" Target="xl/workbook.xml"/></Relationships>"#);
    let parts = [
        ("_rels/.rels", root.as_str()),
        (
            "xl/workbook.xml",
            r#"<workbook><sheets><sheet name="One" r:id="a"/><sheet name="Two" r:id="a"/></sheets></workbook>"#,
        ),
        (
            "xl/_rels/workbook.xml.rels",
            r#"<Relationships><Relationship Id="a" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/s.xml"/></Relationships>"#,
        ),
        ("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#),
        (
            "xl/worksheets/s.xml",
            &format!("<worksheet><sheetData><row>{}</row></sheetData></worksheet>", cells.join("</row><row>")),
        ),
    ];
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(vec![]));
    for (name, xml) in parts {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, xml.as_bytes()).unwrap();
    }
    let workbook = zip.finish().unwrap().into_inner();
    let read = async |set: Set| show(Format::Xlsx, set, &workbook).await;
    assert_eq!(read(DEFAULT).await, "t: set `sheet` to one of `One`, `Two`");
    assert_eq!(read(|o| o.sheet = Some("two".into())).await, "code|price|day / 0042|1.234|2024-03-25 / a,\"b\"|20.0|∅");
    assert_eq!(read(|o| (o.sheet, o.range) = (Some("One".into()), Some("C3:C4".into()))).await, "price / 1.234");
    assert!(show(Format::Xlsx, DEFAULT, b"a,b\n").await.contains("not a readable xlsx workbook"));
}

/// However the bytes arrive, they give the same rows or are refused.
async fn fuzz(format: Format, samples: &[&str], words: &[&str]) {
    let values =
        ["é", "\r", "\n", "\"", "\\", "-", ".", "e", "0", "9999999999999999999", "NaN", " ", "\u{feff}", ":", "+"];
    for input in tukwila_mutate::inputs(200, samples, &[words, &values].concat()) {
        let read = async |size| {
            let mut rows = Query::over(&reader(format, DEFAULT), &input).ok()?.rows(&input, size).await.ok()?;
            rows.sort();
            Some(rows)
        };
        assert_eq!(read(usize::MAX).await, read(1 + input.len() / 5).await);
    }
}

#[tokio::test]
async fn fuzz_csv() {
    let samples = [
        "id,name,price,day\n1,Zoë,1200.5,2024-03-25\n2,\"a \"\"b\"\",\nc\",,2024-04-01\n3,x,-1e-7,\n",
        "Price list\r\n\r\nid;at;price\r\n1;25.03.2024 10:00;1.200,50\r\n2;01.04.2024 23:59;\r\n",
        "a\tb\tc\ntrue\t2024-01-01T10:00:00.25+05:30\t\\N\nfalse\t2024-02-29T00:00:00Z\t3 Apr 2024\n",
    ];
    fuzz(Csv, &samples, &[",", ";", "\t", "|", "\"\"", "\r\n", "sep=;\n"]).await;
}

#[tokio::test]
async fn fuzz_json() {
    let samples = [
        "{\"id\":1,\"u\":{\"n\":\"a\\n\\u00e9\\ud83d\\ude00\",\"t\":[1,2.5]},\"at\":\"2024-03-25\"}\n{\"id\":2,\"u\":null}\n",
        "[{\"a\": [{\"b\": true}, {\"b\": null}], \"c\": -1e-7},\n {\"c\": 12345678901234567890123, \"a\": []}]",
        "{\"data\": [{\"k\": \"}]\\\"\"}, {\"k\": \"2024-01-01T10:00:00Z\"}], \"next\": null}",
    ];
    fuzz(Json, &samples, &["{", "}", "[", "]", ",", "\"a\":", "null", "\\u", "{\"a\":", "[]", "{}"]).await;
}
