"""The other databases: a MariaDB on loopback, which starts when a case first needs it, and SQLite files."""

import atexit
import getpass
import sqlite3
import subprocess
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb

from . import datasets
from .model import HOME, Table
from .servers import INDEXES, free_port


def definition(table: Table, text: str) -> list[str]:
    """The statements that make the table and its indexes. `text` is the type for strings."""
    described = duckdb.sql(f"describe from '{datasets.file(table.dataset, table.name, 'parquet')}'").fetchall()
    columns = ", ".join(f"{name} {type.replace('VARCHAR', text)}" for name, type, *_ in described)
    key, *others = INDEXES[table.name]
    indexes = [f"create index {table.name}_{n} on {table.name} ({index})" for n, index in enumerate(others)]
    return [f"create table {table.name} ({columns}, primary key ({key}))", *indexes]


def sqlite(table: Table) -> Path:
    path = datasets.folder(table.dataset) / f"{table.name}.sqlite"
    if not path.exists():
        scratch = path.with_suffix(".partial")
        scratch.unlink(missing_ok=True)
        create, *indexes = definition(table, "text")
        duckdb.execute("set enable_progress_bar = false")
        rows = duckdb.sql(f"select columns(*)::text from '{path.with_suffix('.parquet')}'")
        with closing(sqlite3.connect(scratch)) as db, db:
            db.execute(create)
            while some := rows.fetchmany(100_000):
                db.executemany(f"insert into {table.name} values ({', '.join('?' * len(some[0]))})", some)
            for index in indexes:
                db.execute(index)
        scratch.rename(path)
    return path


def ask(port: int, sql: str) -> subprocess.CompletedProcess[str]:
    command = ["mariadb", "--no-defaults", "-NB", "-uroot", "-h127.0.0.1", f"-P{port}", "--local-infile", "-e", sql]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@cache
def mariadb() -> int:
    """Starts the server for the rest of the run, and returns its port."""
    port, data = free_port(), HOME / "mariadb"
    options = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
    if not data.exists():
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        subprocess.run(install, capture_output=True, check=True)
    options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={data}/socket", f"--log-error={data}/log"]
    options += ["--character-set-server=utf8mb4", "--innodb-buffer-pool-size=1G", "--innodb-flush-log-at-trx-commit=0"]
    server = subprocess.Popen(["mariadbd", *options], stderr=subprocess.DEVNULL)
    atexit.register(server.wait)
    atexit.register(server.terminate)
    for _ in range(300):
        if ask(port, "select 1").returncode == 0:
            return port
        time.sleep(0.2)
    raise TimeoutError(f"MariaDB has not started; see {data}/log")


def load_mariadb(table: Table) -> None:
    """Puts the table into the database of its data set unless it is there."""
    port, use = mariadb(), f"create database if not exists {table.dataset}; use {table.dataset}"
    if not ask(port, f"{use}; select 1 from {table.name} limit 1").stdout:
        create, *indexes = definition(table, "varchar(200)")
        load = (
            f"load data local infile '{datasets.file(table.dataset, table.name, 'csv')}' into table {table.name} "
            "fields terminated by ',' optionally enclosed by '\"' ignore 1 lines"
        )
        steps = [use, f"drop table if exists {table.name}", create, load, *indexes, f"analyze table {table.name}"]
        ask(port, "; ".join(steps)).check_returncode()
