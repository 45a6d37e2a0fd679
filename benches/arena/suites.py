"""The suites. Each function builds one; its goal is a ratio against the best peer, case by case."""

import re
from collections.abc import Callable
from dataclasses import replace

from . import datasets
from .model import Case, Format, Kind, Link, Suite, Table

SMALL, LARGE = "tpch_20", "tpch_100"
REMOTE_PEERS = ("duckdb", "duckdb-16t", "clickhouse-16t")
LOCAL_PEERS = ("duckdb", "clickhouse", "datafusion")
MB = 1_000_000


def cases(queries: dict[str, str], tables: dict[str, Table], links: dict[str, Link] | None = None) -> list[Case]:
    """One case per query, declaring only the tables that the query names."""
    return [
        Case(name, sql, {t: table for t, table in tables.items() if re.search(rf"\b{t}\b", sql)}, links or {})
        for name, sql in queries.items()
    ]


def at(site: str, kind: Kind, names: str, format: Format = "parquet", dataset: str = SMALL) -> dict[str, Table]:
    return {name: Table(kind, dataset, name, (site,), format) for name in names.split()}


def local_files(dataset: str, format: Format = "parquet") -> dict[str, Table]:
    return {p.stem: Table("file", dataset, p.stem, format=format) for p in datasets.folder(dataset).glob("*.parquet")}


def databases() -> Suite:
    """TPC-H over three PostgreSQL databases in three regions."""
    tables = (
        at("warehouse", "postgres", "lineitem")
        | at("sales", "postgres", "orders customer")
        | at("supply", "postgres", "part partsupp supplier nation region")
    )
    links = {"warehouse": Link(20, 100), "sales": Link(30, 100), "supply": Link(50, 50)}
    return Suite(cases(datasets.queries("tpch"), tables, links), (*REMOTE_PEERS, "postgres_fdw"), goal=5.5, floor=0.9)


def nearby() -> Suite:
    """The same databases in one data centre, where the sources' own work costs more than the wire."""
    far = databases()
    links = dict.fromkeys(far.cases[0].links, Link(1, 10_000))
    return replace(far, cases=[replace(case, links=links) for case in far.cases], goal=2.2, floor=0.7)


def mixed() -> Suite:
    """TPC-H over two PostgreSQL databases, Parquet files and CSV exports."""
    tables = (
        at("warehouse", "postgres", "lineitem")
        | at("sales", "postgres", "orders")
        | at("lake", "http", "part partsupp")
        | at("exports", "http", "customer supplier nation region", "csv")
    )
    links = {"warehouse": Link(20, 100), "sales": Link(30, 100), "lake": Link(40, 200), "exports": Link(60, 50)}
    return Suite(cases(datasets.queries("tpch"), tables, links), REMOTE_PEERS, goal=4.5, floor=1)


def lake() -> Suite:
    """TPC-H over Parquet files behind HTTP, at an object store's latency."""
    tables = at("lake", "http", "lineitem orders customer part partsupp supplier nation region", dataset=LARGE)
    return Suite(cases(datasets.queries("tpch"), tables, {"lake": Link(50, 1000)}), REMOTE_PEERS, goal=2, floor=1)


def weather() -> Suite:
    """Slow, mirrored, paged and failing sources. A case that no peer finishes has a time limit instead."""
    totals = "select o_orderpriority, count(*), sum(o_custkey) from orders group by 1"
    lines = (
        "select count(*), sum(l_partkey), max(l_comment || p_name) from lineitem, part "
        "where l_partkey = p_partkey and l_orderkey < 300000"
    )
    mirrored = {"orders": Table("http", SMALL, "orders", ("a", "b", "c"), "csv")}
    healthy = {"a": Link(), "b": Link(), "c": Link()}
    part = {"part": Table("file", SMALL, "part")}
    orders_api = {"orders": Table("api", "tpch_10", "orders", ("api",), key="o_custkey")}
    slow = {
        name: Table("postgres", SMALL, name, (f"slow_{name}",), startup_s=1)
        for name in ("customer", "supplier", "nation", "region")
    }
    return Suite(
        [
            Case("mirrors-healthy", totals, mirrored, healthy),
            Case("mirror-crawls", totals, mirrored, healthy | {"a": Link(80, 20)}),
            Case("mirror-dies", totals, mirrored, healthy | {"a": Link(fault="die", fault_after=5 * MB)}, limit_s=2.5),
            Case("mirror-hangs", totals, mirrored, healthy | {"a": Link(fault="hang", fault_after=5 * MB)}, limit_s=3),
            Case("http-cut", totals, at("a", "http", "orders", "csv"), {"a": Link(fault="cut", fault_after=20 * MB)}),
            Case(
                "postgres-cut",
                lines,
                at("warehouse", "postgres", "lineitem") | part,
                {"warehouse": Link(fault="cut", fault_after=3 * MB)},
                limit_s=3,
            ),
            Case(
                "replica-dies",
                lines,
                {"lineitem": Table("postgres", SMALL, "lineitem", ("warehouse", "replica"))} | part,
                {"warehouse": Link(fault="die", fault_after=3 * MB), "replica": Link(60, 100)},
                limit_s=3,
            ),
            Case(
                "slow-starts",
                "select r_name, count(*) from customer, supplier, nation, region where c_nationkey = n_nationkey "
                "and s_suppkey = c_custkey and n_regionkey = r_regionkey group by 1",
                slow,
                {table.sites[0]: Link() for table in slow.values()},
            ),
            Case(
                "fan-in-1000",
                "select c_mktsegment, count(*) from customer group by 1",
                {"customer": Table("http", SMALL, "customer", ("a",), "csv", shards=1000)},
                {"a": Link(50, 200)},
            ),
            Case(
                "first-row",
                "select o_orderkey, c_name from orders join customer on o_custkey = c_custkey",
                at("a", "http", "orders", "csv") | at("b", "http", "customer", "csv"),
                {"a": Link(30, 100), "b": Link(30, 15)},
                clock="first_row",
            ),
            Case("api-scan", totals, orders_api, {"api": Link(40, 200)}),
            Case(
                "api-lookup",
                "select c_name, count(*), max(o_orderkey) from customer join orders on o_custkey = c_custkey "
                "where c_acctbal > 9700 group by 1",
                orders_api | {"customer": Table("file", "tpch_10", "customer")},
                {"api": Link(40, 200)},
            ),
        ],
        REMOTE_PEERS,
        goal=4.5,
        floor=0.95,
    )


def skew() -> Suite:
    """Many-way joins on skewed, correlated local data, where size estimates go wrong."""
    return Suite(cases(datasets.queries("skew"), local_files("skew_100")), LOCAL_PEERS, goal=1.3, floor=0.6)


def tpch() -> Suite:
    """TPC-H on local Parquet: adaptivity must cost nothing where there is little to adapt to."""
    return Suite(cases(datasets.queries("tpch"), local_files(LARGE)), LOCAL_PEERS, goal=1, floor=0.6)


def csv() -> Suite:
    """TPC-H on local CSV files, which carry no statistics."""
    return Suite(cases(datasets.queries("tpch"), local_files(SMALL, "csv")), LOCAL_PEERS, goal=1.5, floor=0.8)


def tpcds() -> Suite:
    """TPC-DS on local Parquet: breadth of SQL, and joins of up to 18 tables."""
    return Suite(
        cases(datasets.queries("tpcds"), local_files("tpcds_100")), ("duckdb", "datafusion"), goal=1, floor=0.4
    )


def memory() -> Suite:
    """Joins whose smaller side does not fit the memory limit."""
    tables = local_files(LARGE)
    queries = {
        "self-join": "select count(*), max(a.l_comment || b.l_comment) from lineitem a join lineitem b "
        "on a.l_orderkey = b.l_orderkey and a.l_linenumber = b.l_linenumber",
        "outer-join": "select count(*), count(b.l_comment), max(a.l_comment) from lineitem a left join lineitem b "
        "on a.l_orderkey = b.l_orderkey + 1 and a.l_linenumber = b.l_linenumber",
    }
    limited = [replace(case, memory_mb=256) for case in cases(queries, tables)]
    return Suite(limited, LOCAL_PEERS, goal=1.5, floor=1)


def sources() -> Suite:
    """MariaDB, SQLite and S3: every column of a table, and joins that bring it few keys and many."""
    columns = (
        "orderkey partkey suppkey linenumber quantity extendedprice discount tax returnflag linestatus shipdate "
        "commitdate receiptdate shipinstruct shipmode comment"
    )
    join = "select count(*), max(l_comment), sum(l_partkey) from lineitem join orders on l_orderkey = o_orderkey"
    queries = {
        # No engine sends `random()` to a source, so every row has to come.
        "scan": f"select {', '.join(f'max(l_{c})' for c in columns.split())} from lineitem where random() < 2",
        "few": f"{join} where o_custkey = 100",
        "many": f"{join} where o_custkey <= 100",
    }
    links = {"shop": Link(1, 10_000), "lake": Link(50, 1000)}
    tables = [
        Table("mysql", SMALL, "lineitem", ("shop",)),
        Table("sqlite", SMALL, "lineitem"),
        Table("s3", SMALL, "lineitem", ("lake",)),
    ]
    orders = {"orders": Table("file", SMALL, "orders")}
    every = [
        replace(case, name=f"{table.kind}-{case.name}")
        for table in tables
        for case in cases(queries, orders | {"lineitem": table}, links)
    ]
    return Suite(every, ("duckdb", "duckdb-16t"), goal=2, floor=1)


SUITES: dict[str, Callable[[], Suite]] = {
    suite.__name__: suite
    for suite in (databases, nearby, mixed, lake, weather, skew, tpch, csv, tpcds, memory, sources)
}
