-- The tables of the .slt files. They are made in PostgreSQL and copied from there to each kind of source.

create table customers (id int primary key, name text not null, city text, referrer_id int, joined date, vip boolean);
insert into customers values
    (1, 'Ada', 'Oslo', null, '2020-01-15', true),
    (2, 'Bo', 'Lima', 1, '2020-06-30', false),
    (3, 'Cyd', 'Oslo', 1, '2021-02-28', false),
    (4, 'Dee', null, 2, '2021-12-31', null),
    (5, 'Émile', 'Nice', 4, '2022-03-01', true),
    (6, 'O''Neil', 'lima', null, '2023-07-04', false),
    (7, 'Gus', 'Lima', 6, null, false);

create table products (id int primary key, name text not null, category text not null, price numeric(8, 2) not null);
insert into products values
    (10, 'lamp', 'home', 24.50),
    (11, 'rug', 'home', 120.00),
    (12, 'pen', 'office', 1.25),
    (13, 'desk_top', 'office', 310.75),
    (14, 'kite', 'toys', 15.00);

-- Customer 9 does not exist, and customers 6 and 7 have ordered nothing.
create table orders (id bigint primary key, customer_id int, product_id int, quantity int, total numeric(10, 2), placed date);
insert into orders values
    (100, 1, 10, 2, 49.00, '2024-01-03'),
    (101, 1, 12, 10, 12.50, '2024-01-17'),
    (102, 2, 11, 1, 120.00, '2024-01-31'),
    (103, 3, 13, 1, 310.75, '2024-02-01'),
    (104, 3, 12, 4, 5.00, '2024-02-14'),
    (105, 3, 10, 1, 24.50, '2024-02-29'),
    (106, 4, 12, null, null, '2024-03-05'),
    (107, null, 11, 2, 240.00, '2024-03-05'),
    (108, 5, 10, 2, 49.00, '2024-03-20'),
    (109, 9, null, 3, 3.75, '2024-04-02'),
    (110, 1, 13, 2, 621.50, '2024-04-11'),
    (111, 2, 12, 4, 5.00, null);

create table parcels (order_id bigint, status text, days int);
insert into parcels values
    (100, 'delivered', 2), (101, 'delivered', 5), (102, 'lost', null), (103, 'delivered', 9), (103, 'delayed', 14),
    (105, 'delayed', 7), (108, 'delivered', 1), (110, 'delayed', 7), (999, 'lost', 30), (null, 'delayed', 3);

create table refunds (order_id bigint, amount numeric(10, 2));

-- Repeated and null keys on both sides, and whole rows that repeat.
create table a (k int, v text);
insert into a values (1, 'p'), (1, 'p'), (2, 'q'), (2, 'r'), (3, null), (null, 's'), (null, null);

create table b (k int, v text);
insert into b values (1, 'p'), (2, 'q'), (2, 'q'), (4, 'u'), (3, null), (null, 's');

-- Several batches each, and together more than the tight memory limit. Half of all clicks belong to one visit.
create table visits as
select n as id, n % 7 + 1 as customer_id, repeat(md5(n::text), 6) as agent from generate_series(1, 20000) n;

create table clicks as
select n as id, case when n % 2 = 0 then 77 when n % 101 > 0 then n * 7 % 25000 end as visit_id,
       repeat(md5((n % 5000)::text), 4) as page
from generate_series(1, 30000) n;

analyze;
