-- The relations of PostgreSQL's catalog that follow from the others. Those over a table that is always empty here are
-- empty too, and only name their columns.

create view pg_database as
select 1::oid as oid, current_database() as datname, 10::oid as datdba, 6::int as encoding, 'c' as datlocprovider,
    false as datistemplate, true as datallowconn, (-1)::int as datconnlimit, 1663::oid as dattablespace,
    'C' as datcollate, 'C' as datctype, null::text as daticulocale, null::text as datlocale, null::text as daticurules,
    null::text as datcollversion, null::text[] as datacl;

-- A user sees no other.
create view pg_roles as
select 10::oid as oid, current_user as rolname, false as rolsuper, true as rolinherit, false as rolcreaterole,
    false as rolcreatedb, true as rolcanlogin, false as rolreplication, (-1)::int as rolconnlimit,
    '********' as rolpassword, null::timestamptz as rolvaliduntil, false as rolbypassrls, null::text[] as rolconfig;

create view pg_user as
select rolname as usename, oid as usesysid, rolcreatedb as usecreatedb, rolsuper as usesuper, rolreplication as userepl,
    rolbypassrls as usebypassrls, rolpassword as passwd, rolvaliduntil as valuntil, rolconfig as useconfig
from pg_roles;

create view pg_tables as
select nspname as schemaname, relname as tablename, current_user as tableowner, null::text as tablespace,
    false as hasindexes, false as hasrules, false as hastriggers, false as rowsecurity
from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind = 'r';

create view pg_views as
select nspname as schemaname, relname as viewname, current_user as viewowner, null::text as definition
from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind = 'v';

create view pg_stat_user_tables as
select c.oid as relid, nspname as schemaname, relname, null::bigint as n_live_tup, null::bigint as n_dead_tup
from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind = 'r';

create view pg_matviews as
select '' as schemaname, '' as matviewname, '' as matviewowner, '' as tablespace, false as hasindexes,
    false as ispopulated, '' as definition
from pg_rewrite;

create view pg_indexes as
select '' as schemaname, '' as tablename, '' as indexname, '' as tablespace, '' as indexdef from pg_index;

create view information_schema.schemata as
select current_database() as catalog_name, nspname as schema_name, current_user as schema_owner from pg_namespace;

create view information_schema.tables as
select current_database() as table_catalog, nspname as table_schema, relname as table_name,
    case relkind when 'v' then 'VIEW' else 'BASE TABLE' end as table_type, 'NO' as is_insertable_into, 'NO' as is_typed
from pg_class c join pg_namespace n on n.oid = relnamespace;

create view information_schema.views as
select current_database() as table_catalog, schemaname as table_schema, viewname as table_name,
    definition as view_definition, 'NONE' as check_option, 'NO' as is_updatable, 'NO' as is_insertable_into
from pg_views;

create view information_schema.columns as
select current_database() as table_catalog, nspname as table_schema, relname as table_name, attname as column_name,
    attnum as ordinal_position, null::text as column_default,
    case when attnotnull then 'NO' else 'YES' end as is_nullable,
    case when attndims > 0 then 'ARRAY' else format_type(atttypid, -1) end as data_type,
    null::int as character_maximum_length, null::int as character_octet_length,
    (case when typname like 'int_' then 8 * attlen when typname = 'float4' then 24 when typname = 'float8' then 53
        when atttypmod >= 4 then (atttypmod - 4) / 65536 end)::int as numeric_precision,
    (case when typname = 'numeric' then 10 when typcategory = 'N' then 2 end)::int as numeric_precision_radix,
    (case when typname like 'int_' then 0 when atttypmod >= 4 then (atttypmod - 4) % 65536 end)::int as numeric_scale,
    (case when typname = 'date' then 0 when typcategory in ('D', 'T') then 6 end)::int as datetime_precision,
    null::text as collation_name, null::text as domain_name,
    current_database() as udt_catalog, 'pg_catalog' as udt_schema, typname as udt_name,
    'NO' as is_identity, null::text as identity_generation, 'NEVER' as is_generated,
    null::text as generation_expression, 'NO' as is_updatable
from pg_attribute
    join pg_class c on c.oid = attrelid
    join pg_namespace n on n.oid = relnamespace
    join pg_type t on t.oid = atttypid;

create view information_schema.table_privileges as
select current_user as grantor, current_user as grantee, table_catalog, table_schema, table_name,
    'SELECT' as privilege_type, 'NO' as is_grantable, 'YES' as with_hierarchy
from information_schema.tables;

create view information_schema.role_table_grants as select * from information_schema.table_privileges;

create view information_schema.character_sets as select 'UTF8' as character_set_name;

create view information_schema.table_constraints as
select '' as constraint_catalog, '' as constraint_schema, '' as constraint_name, '' as table_catalog,
    '' as table_schema, '' as table_name, '' as constraint_type, '' as is_deferrable, '' as initially_deferred
from pg_constraint;

create view information_schema.key_column_usage as
select '' as constraint_catalog, '' as constraint_schema, '' as constraint_name, '' as table_catalog,
    '' as table_schema, '' as table_name, '' as column_name, 0 as ordinal_position, 0 as position_in_unique_constraint
from pg_constraint;

create view information_schema.constraint_column_usage as select * from information_schema.key_column_usage;

create view information_schema.referential_constraints as
select '' as constraint_catalog, '' as constraint_schema, '' as constraint_name, '' as unique_constraint_catalog,
    '' as unique_constraint_schema, '' as unique_constraint_name, '' as match_option, '' as update_rule,
    '' as delete_rule
from pg_constraint;

create view information_schema.routines as
select '' as specific_catalog, '' as specific_schema, '' as specific_name, '' as routine_catalog, '' as routine_schema,
    '' as routine_name, '' as routine_type, '' as data_type
from pg_proc;
