"""The functions that SQLite and MySQL statements may call, by the name that is written.

None of them writes, sleeps, locks, reads a file, changes a setting or runs SQL given as text.
"""

from mantlet.guards.sql.sqlite_mysql.words import Dialect, words

_SHARED = words("""
    abs acos asin atan atan2 avg cast ceil ceiling char coalesce concat concat_ws cos count
    cume_dist date degrees dense_rank exp first_value floor format group_concat hex if ifnull instr
    json_array json_extract json_insert json_object json_pretty json_quote json_remove json_replace
    json_set json_type json_valid lag last_value lead length ln log log10 log2 lower ltrim max min
    mod nth_value ntile nullif octet_length percent_rank pi pow power quote radians rank replace
    round row_number rtrim sign sin soundex sqrt substr substring sum tan time timediff trim unhex
    upper
""")

FUNCTIONS: dict[Dialect, frozenset[str]] = {
    "sqlite": _SHARED
    | words("""
        acosh asinh atanh bm25 changes cosh datetime glob highlight iif json json_array_length
        json_error_position json_group_array json_group_object json_patch jsonb jsonb_array
        jsonb_extract jsonb_group_array jsonb_group_object jsonb_insert jsonb_object jsonb_patch
        jsonb_remove jsonb_replace jsonb_set julianday last_insert_rowid like likelihood likely
        matchinfo median offsets percentile percentile_cont percentile_disc printf random randomblob
        regexp sinh snippet sqlite_source_id sqlite_version strftime string_agg tanh total
        total_changes trunc typeof unicode unistr unixepoch unlikely zeroblob
    """),
    # last_insert_id is left out: with an argument, it sets the value for the session.
    "mysql": _SHARED
    | words("""
        adddate addtime any any_value ascii bin bin_to_uuid bit_and bit_count bit_length bit_or
        bit_xor char_length character_length charset coercibility collation connection_id conv
        convert convert_tz cot crc32 curdate current_date current_time current_timestamp
        current_user curtime database date_add date_format date_sub datediff day dayname dayofmonth
        dayofweek dayofyear default elt export_set extract field find_in_set format_bytes found_rows
        from_base64 from_days from_unixtime get_format greatest grouping hour inet6_aton inet6_ntoa
        inet_aton inet_ntoa insert is_ipv4 is_ipv6 is_uuid isnull json_array_append
        json_array_insert json_arrayagg json_contains json_contains_path json_depth json_keys
        json_length json_merge_patch json_merge_preserve json_objectagg json_overlaps json_search
        json_storage_size json_unquote json_value last_day lcase least left localtime localtimestamp
        locate lpad make_set makedate maketime md5 microsecond mid minute month monthname now oct
        ord period_add period_diff position quarter rand regexp_instr regexp_like regexp_replace
        regexp_substr repeat reverse right row row_count rpad schema sec_to_time second session_user
        sha sha1 sha2 some space st_area st_asgeojson st_astext st_contains st_distance
        st_distance_sphere st_geomfromtext st_intersects st_latitude st_length st_longitude st_srid
        st_within st_x st_y point std stddev stddev_pop stddev_samp str_to_date strcmp subdate
        substring_index subtime sysdate time_format time_to_sec timestamp timestampadd timestampdiff
        to_base64 to_days to_seconds truncate ucase unix_timestamp user utc_date utc_time
        utc_timestamp uuid uuid_to_bin values var_pop var_samp variance version week weekday
        weekofyear year yearweek
    """),
}

MYSQL_NEEDS_NO_SPACE = words("""
    adddate bit_and bit_or bit_xor cast count curdate curtime date_add date_sub extract group_concat
    json_arrayagg json_objectagg max mid min now position session_user std stddev stddev_pop
    stddev_samp subdate substr substring sum sysdate trim var_pop var_samp variance
""")
"""With a space before the parenthesis, these name a stored function unless IGNORE_SPACE is set."""

PRAGMAS_ON_A_TABLE = words("foreign_key_list index_list table_info table_list table_xinfo")
PRAGMAS_ON_AN_INDEX = words("index_info index_xinfo")
PRAGMAS_WITHOUT_ARGUMENT = words("""
    application_id auto_vacuum collation_list compile_options data_version database_list encoding
    foreign_keys freelist_count function_list journal_mode module_list page_count page_size
    pragma_list query_only schema_version table_list user_version
""")
"""With an argument, most of these would change a setting."""

SQLITE_TABLE_FUNCTIONS = words("generate_series json_each json_tree jsonb_each jsonb_tree") | {
    f"pragma_{name}" for name in PRAGMAS_ON_A_TABLE | PRAGMAS_ON_AN_INDEX | PRAGMAS_WITHOUT_ARGUMENT
}
SQLITE_FUNCTIONS_AS_TABLES = words("""
    bytecode completion dbstat fsdir sqlite_dbdata sqlite_dbpage sqlite_dbptr sqlite_memstat
    sqlite_stmt tables_used zipfile
""")
"""Like `pragma_*`, these run without parentheses too, and take their arguments from WHERE."""
