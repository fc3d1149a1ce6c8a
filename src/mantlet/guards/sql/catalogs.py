"""What each database says about itself, sorted by how much that gives away."""

import re
from collections.abc import Callable
from fnmatch import translate
from typing import NamedTuple

Match = Callable[[str], object]


class Catalogs(NamedTuple):
    """Each field matches a schema and a table, joined by NUL. The first that matches decides."""

    credentials: Match
    """Passwords, connection strings and grants."""
    contents: Match
    """Samples or raw pages of other tables."""
    activity: Match
    """Other sessions' statements and keys, with the values in them."""
    discovery: Match
    """Descriptions of the schema, which `allow_tables` need not list."""
    system: Match
    """Everything that belongs to the database itself. No mode writes to it."""


def _tables(**schemas: str) -> Match:
    globs = [
        f"{'*' if schema == 'anywhere' else schema}\0{name}"
        for schema, names in schemas.items()
        for name in names.split()
    ]
    return re.compile("|".join(map(translate, globs)) or "(?!)").match


_PG_CREDENTIALS = """
    pg_authid pg_shadow pg_user_mapping pg_user_mappings pg_subscription pg_hba_file_rules
    pg_ident_file_mappings pg_file_settings pg_db_role_setting pg_foreign_server
    pg_foreign_data_wrapper pg_stat_wal_receiver
"""
_PG_CONTENTS = """
    pg_statistic pg_statistic_ext_data pg_stats pg_stats_ext pg_stats_ext_exprs pg_largeobject
"""
_PG_ACTIVITY = "pg_stat_activity pg_prepared_statements pg_cursors"
_PG_DISCOVERY = """
    pg_aggregate pg_am pg_amop pg_amproc pg_attrdef pg_attribute pg_available_extensions
    pg_available_extension_versions pg_cast pg_class pg_collation pg_constraint pg_conversion
    pg_database pg_depend pg_description pg_enum pg_event_trigger pg_extension pg_index pg_indexes
    pg_inherits pg_language pg_matviews pg_namespace pg_opclass pg_operator pg_opfamily
    pg_partitioned_table pg_policies pg_policy pg_proc pg_publication pg_publication_namespace
    pg_publication_rel pg_publication_tables pg_range pg_rewrite pg_rules pg_sequence
    pg_shdescription pg_statistic_ext pg_tables pg_tablespace pg_timezone_abbrevs
    pg_timezone_names pg_trigger pg_ts_config pg_ts_config_map pg_ts_dict pg_ts_parser
    pg_ts_template pg_type pg_views pg_stat_all_tables pg_stat_user_tables pg_stat_all_indexes
    pg_stat_user_indexes
"""
_PG_OTHERS = """
    pg_auth_members pg_backend_memory_contexts pg_config pg_default_acl pg_foreign_table pg_group
    pg_init_privs pg_largeobject_metadata pg_locks pg_parameter_acl pg_prepared_xacts
    pg_replication_origin pg_replication_origin_status pg_replication_slots pg_roles pg_seclabel
    pg_seclabels pg_sequences pg_settings pg_shdepend pg_shmem_allocations pg_shseclabel
    pg_subscription_rel pg_transform pg_user pg_stat_archiver pg_stat_bgwriter pg_stat_database
    pg_stat_database_conflicts pg_stat_gssapi pg_stat_progress_analyze pg_stat_progress_basebackup
    pg_stat_progress_cluster pg_stat_progress_copy pg_stat_progress_create_index
    pg_stat_progress_vacuum pg_stat_recovery_prefetch pg_stat_replication
    pg_stat_replication_slots pg_stat_slru pg_stat_ssl pg_stat_subscription
    pg_stat_subscription_stats pg_stat_sys_indexes pg_stat_sys_tables pg_stat_user_functions
    pg_stat_wal pg_stat_xact_all_tables pg_stat_xact_sys_tables pg_stat_xact_user_functions
    pg_stat_xact_user_tables pg_statio_all_indexes pg_statio_all_sequences pg_statio_all_tables
    pg_statio_sys_indexes pg_statio_sys_sequences pg_statio_sys_tables pg_statio_user_indexes
    pg_statio_user_sequences pg_statio_user_tables pg_stat_io pg_stat_checkpointer pg_wait_events
"""
PG_CATALOG = frozenset(
    f"{_PG_CREDENTIALS} {_PG_CONTENTS} {_PG_ACTIVITY} {_PG_DISCOVERY} {_PG_OTHERS}".split()
)
"""Names that PostgreSQL finds in pg_catalog before it looks in any other schema."""

POSTGRES = Catalogs(
    credentials=_tables(
        pg_catalog=_PG_CREDENTIALS,
        information_schema="""
            *_privileges role_*_grants user_mapping* _pg_user_mappings foreign_server_options
            foreign_data_wrapper_options _pg_foreign_servers _pg_foreign_data_wrappers
        """,
    ),
    contents=_tables(pg_catalog=_PG_CONTENTS, **{"pg_toast*": "*"}),
    activity=_tables(
        pg_catalog=_PG_ACTIVITY,
        anywhere="pg_stat_statements pg_stat_monitor pg_qualstats* pg_store_plans",
    ),
    discovery=_tables(pg_catalog=_PG_DISCOVERY, information_schema="*"),
    system=_tables(pg_catalog="*", information_schema="*", **{"pg_toast*": "*"}),
)

SQLITE = Catalogs(
    credentials=_tables(anywhere="sqlite_user"),
    contents=_tables(anywhere="sqlite_dbpage sqlite_dbdata sqlite_dbptr sqlite_stat[234]"),
    activity=_tables(anywhere="sqlite_stmt"),
    discovery=_tables(
        anywhere="""
            sqlite_master sqlite_schema sqlite_temp_master sqlite_temp_schema pragma_table_list
            pragma_table_info pragma_table_xinfo pragma_index_list pragma_index_info
            pragma_index_xinfo pragma_foreign_key_list
        """
    ),
    system=_tables(anywhere="sqlite_* pragma_*"),
)

MYSQL = Catalogs(
    credentials=_tables(
        mysql="""
            user global_priv db *_priv global_grants password_history servers slave_master_info
            default_roles role_edges roles_mapping
        """,
        information_schema="*_privileges role_*_grants user_attributes",
        performance_schema="replication_connection_configuration",
    ),
    contents=_tables(
        mysql="column_stats column_statistics general_log slow_log",
        information_schema="column_statistics innodb_ft_index_*",
    ),
    activity=_tables(
        information_schema="""
            processlist innodb_trx innodb_locks optimizer_trace query_cache_info
        """,
        performance_schema="*",
        sys="*",
    ),
    discovery=_tables(
        information_schema="""
            character_sets check_constraints collations columns engines events key_column_usage
            keywords parameters partitions referential_constraints routines schemata statistics
            table_constraints tables triggers view_routine_usage view_table_usage views
        """
    ),
    system=_tables(mysql="*", information_schema="*", performance_schema="*", sys="*"),
)
