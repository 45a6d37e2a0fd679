"""The real servers behind the sites: one PostgreSQL and one nginx, both on loopback."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from . import datasets
from .model import HOME, Table

# Primary key first, then the foreign keys: what a production database would have indexed.
INDEXES = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "part": ["p_partkey"],
    "supplier": ["s_suppkey", "s_nationkey"],
    "partsupp": ["ps_partkey, ps_suppkey", "ps_suppkey"],
    "customer": ["c_custkey", "c_nationkey"],
    "orders": ["o_orderkey", "o_custkey"],
    "lineitem": ["l_orderkey, l_linenumber", "l_partkey, l_suppkey", "l_suppkey"],
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def nginx() -> Iterator[int]:
    port = free_port()
    config = HOME / "nginx.conf"
    temp_paths = "".join(
        f"{kind}_temp_path {HOME}/nginx-temp; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config.write_text(
        f"pid {HOME}/nginx.pid; error_log {HOME}/nginx.log; events {{ worker_connections 4096; }}\n"
        f"http {{ access_log off; sendfile on; {temp_paths}\n"
        f"  server {{ listen 127.0.0.1:{port}; root {datasets.DATA}; }} }}\n"
    )
    subprocess.run(["nginx", "-c", config], check=True)
    try:
        yield port
    finally:
        subprocess.run(["nginx", "-c", config, "-s", "stop"], capture_output=True, check=True)


@contextmanager
def postgres() -> Iterator[int]:
    port, cluster = free_port(), HOME / "postgres"
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root

    def run(program: str, *args: str) -> None:
        command: list[str | Path] = [programs / program, "-D", cluster, *args]
        subprocess.run(command, user=user, cwd="/", stdout=subprocess.DEVNULL, check=True)

    if not cluster.exists():
        cluster.mkdir(parents=True)
        if user:
            shutil.chown(cluster, user)
        run("initdb", "--username=arena", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8")
    settings = (
        f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off -c jit=off "
        "-c shared_buffers=1GB -c work_mem=64MB -c random_page_cost=1.1 -c max_connections=300 "
        "-c client_connection_check_interval=200"
    )
    run("pg_ctl", "start", "-w", "-l", str(cluster / "log"), "-o", settings)
    try:
        yield port
    finally:
        run("pg_ctl", "stop", "-m", "fast")


def database(table: Table, site: str) -> str:
    """Each site has a database of its own, so no engine can join across sites remotely."""
    return f"{table.dataset}_{site}"


def relation(table: Table) -> str:
    return f"{table.name}_after_{int(table.startup_s * 1000)}ms" if table.startup_s else table.name


def load(port: int, table: Table, site: str) -> None:
    """Puts the table, indexed and analyzed, into the site's database unless it is there."""
    name, server = database(table, site), f"postgres://arena@127.0.0.1:{port}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as pg:
        if not pg.execute("select 1 from pg_database where datname = %s", [name]).fetchone():
            pg.execute(f"create database {name}")
    with psycopg.connect(f"{server}/{name}", autocommit=True) as pg:
        if pg.execute("select to_regclass(%s)", [table.name]).fetchone() == (None,):
            db = datasets.connect("postgres_scanner")
            db.execute(f"attach '{server}/{name}' as pg (type postgres)")
            db.execute(f"create table pg.{table.name} as from '{datasets.file(table.dataset, table.name, 'parquet')}'")
            for n, columns in enumerate(INDEXES.get(table.name, [])):
                index = "alter table {} add primary key ({})" if n == 0 else "create index on {} ({})"
                pg.execute(index.format(table.name, columns))
            pg.execute(f"vacuum analyze {table.name}")
        if table.startup_s:
            pg.execute(
                f"create or replace view {relation(table)} as select * from {table.name} "
                f"where (select pg_sleep({table.startup_s})::text) = ''"
            )
