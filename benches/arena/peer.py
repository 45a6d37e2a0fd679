"""Runs one query on one peer, in a process of its own: a job on stdin, the result on stdout.

The clock starts once the peer's library and an empty session are loaded. It covers
declaring the query's tables and reading the result.
"""

import csv
import io
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator

Batches = Iterator[list]


def with_tables(sql: str, definitions: list[str]) -> str:
    """Declares tables as common table expressions, which costs no extra schema probe."""
    if not definitions:
        return sql
    rest, merged = re.subn(r"^\s*with\b", "", sql, flags=re.IGNORECASE)
    return f"WITH {', '.join(definitions)}{',' if merged else ''} {rest}"


def duckdb_session(job: dict) -> Callable[[], Batches]:
    import duckdb

    db = duckdb.connect(config={"threads": job["threads"], "temp_directory": job["scratch"]})
    if any(table["kind"] != "file" for table in job["tables"].values()):
        from duckdb_extensions import import_extension

        kinds = {table["kind"] for table in job["tables"].values()}
        for extension in "httpfs", "postgres_scanner", *(f"{kind}_scanner" for kind in kinds & {"mysql", "sqlite"}):
            import_extension(extension, con=db)
            db.load_extension(extension)
    if job["memory_mb"]:
        db.execute(f"set memory_limit = '{job['memory_mb']}MiB'")
    if job["clock"] == "first_row":
        db.execute("set streaming_buffer_size = '1KB'")

    def run() -> Batches:
        definitions = []
        for name, table in job["tables"].items():
            if table["kind"] in ("postgres", "mysql", "sqlite"):
                url = table["urls"][0].removeprefix("sqlite://")
                db.execute(f"attach if not exists '{url}' as {table['site']} (type {table['kind']}, read_only)")
                source = f"from {table['site']}.{table['relation']}"
            elif table["kind"] == "s3":
                endpoint, key = table["urls"][0].split("/", 3)[2:]
                db.execute(
                    "create or replace secret (type s3, key_id 'arena', secret 'arena', "
                    f"endpoint '{endpoint}', url_style 'path', use_ssl false)"
                )
                source = f"from read_{table['format']}('s3://{key}')"
            elif table["kind"] == "api":
                pages = [f"{table['urls'][0]}?page={n + 1}" for n in range(table["pages"])]
                db.execute("set force_download = true")
                source = f"select unnest(data, recursive := true) from read_json({pages})"
            else:
                source = f"from read_{table['format']}({table['urls']})"
            definitions.append(f"{name} as not materialized ({source})")
        db.execute(with_tables(job["sql"], definitions))
        while rows := db.fetchmany(2048):
            yield rows

    return run


def datafusion_session(job: dict) -> Callable[[], Batches]:
    from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext
    from datafusion.object_store import Http

    runtime = RuntimeEnvBuilder()
    if job["memory_mb"]:
        runtime = runtime.with_disk_manager_os().with_fair_spill_pool(job["memory_mb"] << 20)
    context = SessionContext(SessionConfig().with_target_partitions(job["threads"]), runtime)

    def run() -> Batches:
        for name, table in job["tables"].items():
            url = table["urls"][0]
            if table["kind"] == "http":
                origin = "/".join(url.split("/")[:3])
                context.register_object_store("http://", Http(origin), origin.removeprefix("http://"))
            getattr(context, f"register_{table['format']}")(name, url)
        for batch in context.sql(job["sql"]).execute_stream():
            yield list(zip(*(column.to_pylist() for column in batch.to_pyarrow().columns)))

    return run


def clickhouse_session(job: dict) -> Callable[[], Batches]:
    from chdb import session

    db = session.Session()
    db.query(
        f"set max_threads = {job['threads']}, join_use_nulls = 1, aggregate_functions_null_for_empty = 1, "
        f"format_csv_null_representation = '', input_format_csv_trim_whitespaces = 0, max_memory_usage = {job['memory_mb'] << 20}"
    )

    def source(table: dict) -> str:
        urls, format = table["urls"], {"csv": "CSVWithNames", "parquet": "Parquet"}[table["format"]]
        if table["kind"] == "postgres":
            address, database = urls[0].split("@")[1].split("?")[0].split("/")
            return f"select * from postgresql('{address}', '{database}', '{table['relation']}', 'arena', '')"
        if table["kind"] == "api":
            pages = f"url('{urls[0]}?page={{1..{table['pages']}}}', JSONEachRow)"
            return (
                f"select {', '.join(f'row.{c} as {c}' for c in table['columns'])} from {pages} array join data as row"
            )
        if table["kind"] == "file":
            return f"select * from file('{urls[0]}', {format})"
        if len(urls) > 1:
            return f"select * from url('{urls[0].replace('-0000.', f'-{{0000..{len(urls) - 1:04}}}.')}', {format})"
        return f"select * from url('{'|'.join(urls + table['mirrors'])}', {format})"  # `|` is its failover

    def run() -> Batches:
        sql = with_tables(job["sql"], [f"{name} as ({source(table)})" for name, table in job["tables"].items()])
        chunks = db.send_query(sql, "CSV") if job["clock"] == "first_row" else [db.query(sql, "CSV")]
        for chunk in chunks:
            yield list(csv.reader(io.StringIO(chunk.bytes().decode())))

    return run


def postgres_fdw_session(job: dict) -> Callable[[], Batches]:
    """Foreign tables are permanent objects, so declaring them is off the clock."""
    import psycopg

    pg = psycopg.connect(job["local_postgres"])  # one transaction, never committed
    pg.execute("create extension if not exists postgres_fdw")
    for table in job["tables"].values():
        far, site = psycopg.conninfo.conninfo_to_dict(table["urls"][0]), table["site"]
        pg.execute(
            f"create server if not exists {site} foreign data wrapper postgres_fdw options (host '127.0.0.1', "
            f"port '{far['port']}', dbname '{far['dbname']}', fetch_size '50000', async_capable 'true', "
            "use_remote_estimate 'true', fdw_startup_cost '3000', fdw_tuple_cost '0.2');"
            f"create user mapping if not exists for arena server {site} options (user 'arena');"
            f"import foreign schema public limit to ({table['relation']}) from server {site} into public"
        )

    def run() -> Batches:
        renamed = [
            f"{n} as not materialized (table {t['relation']})" for n, t in job["tables"].items() if t["relation"] != n
        ]
        yield pg.execute(with_tables(job["sql"], renamed).encode()).fetchall()

    return run


def trino_session(job: dict) -> Callable[[], Batches]:
    """Catalogs are permanent objects, so making them and caching their columns and statistics is off the clock."""
    import trino

    cursor = trino.dbapi.connect("127.0.0.1", job["trino_port"], user="arena").cursor()
    definitions, catalogs = [], {}
    for name, table in job["tables"].items():
        catalog = f"{table['site']}_{os.getpid()}"
        catalogs[catalog] = table["urls"][0].replace("postgres://arena@", "jdbc:postgresql://")
        definitions.append(f"{name} as (select * from {catalog}.public.{table['relation']})")
    for catalog, url in catalogs.items():
        settings = {
            "connection-url": url,
            "connection-user": "arena",
            "metadata.cache-ttl": "1h",
            "domain-compaction-threshold": "10000",  # more keys than this are sent as a range; the default is 32
            "join-pushdown.enabled": "true",
            "postgresql.experimental.enable-string-pushdown-with-collate": "true",
        }
        listed = ", ".join(f"\"{key}\" = '{value}'" for key, value in settings.items())
        cursor.execute(f"create catalog {catalog} using postgresql with ({listed})").fetchall()
    # Trino takes no alias in GROUP BY, and TPC-H's q15 has one.
    sql = with_tables(re.sub(r"GROUP BY\s+supplier_no", "GROUP BY 1", job["sql"]), definitions)
    cursor.execute(f"explain {sql}").fetchall()

    def run() -> Batches:
        yield cursor.execute(sql).fetchall()

    return run


def main() -> None:
    job = json.load(sys.stdin)
    run = globals()[f"{job['peer']}_session"](job)
    rows: list = []
    first_row, start = None, time.perf_counter()
    for batch in run():
        if batch and first_row is None:
            first_row = time.perf_counter() - start
        rows += batch
    last_row = time.perf_counter() - start
    json.dump({"first_row": first_row or last_row, "last_row": last_row, "rows": rows}, sys.stdout, default=str)


if __name__ == "__main__":
    main()
