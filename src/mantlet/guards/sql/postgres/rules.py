"""What a PostgreSQL statement may be made of, as tables. Whatever is not listed is refused."""

import re
from fnmatch import translate


def _words(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


CHANGES = {
    "InsertStmt": "INSERT",
    "UpdateStmt": "UPDATE",
    "DeleteStmt": "DELETE",
    "MergeStmt": "MERGE",
}

LEAVES = _words("A_Const A_Star Boolean Float Integer ParamRef SQLValueFunction String")
BRANCHES = _words(
    """
    A_ArrayExpr A_Indices BoolExpr BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause
    ColumnDef GroupingFunc GroupingSet List MergeSupportFunc MinMaxExpr MultiAssignRef NamedArgExpr
    NullTest ResTarget RowExpr SetToDefault TypeCast WindowDef
    JsonArgument JsonArrayAgg JsonArrayConstructor JsonArrayQueryConstructor JsonFuncExpr
    JsonIsPredicate JsonKeyValue JsonObjectAgg JsonObjectConstructor JsonParseExpr JsonScalarExpr
    JsonSerializeExpr JsonTableColumn JsonValueExpr RangeTableFuncCol XmlExpr XmlSerialize
    """
)
"""Nodes that do nothing but combine their children, every one of which is judged."""
OPERATOR_FIELDS = {"A_Expr": "name", "SubLink": "operName", "SortBy": "useOp"}
"""Branches that also name an operator, and the field that holds it."""
COMPUTED_SOURCES = _words("RangeFunction RangeTableFunc JsonTable")

_MATHS = """
    abs acos acosd acosh asin asind asinh atan atan2 atan2d atand atanh cbrt ceil ceiling cos cosd
    cosh cot cotd degrees div exp factorial floor gcd lcm ln log log10 min_scale mod pi pow power
    radians random round scale sign sin sind sinh sqrt tan tand tanh trim_scale trunc width_bucket
"""
_AGGREGATES = """
    array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp every max
    min mode percentile_cont percentile_disc range_agg range_intersect_agg regr_avgx regr_avgy
    regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop
    stddev_samp string_agg sum var_pop var_samp variance xmlagg
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
    row_number
"""
_TEXT = """
    ascii bit_count bit_length btrim char_length character_length chr concat concat_ws convert
    convert_from convert_to decode encode format get_bit get_byte hashtext hashtextextended initcap
    is_normalized left length like_escape lower lpad ltrim md5 normalize octet_length overlay
    parse_ident position quote_ident quote_literal quote_nullable regexp_count regexp_instr
    regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array
    regexp_split_to_table regexp_substr repeat replace reverse right rpad rtrim set_bit set_byte
    sha224 sha256 sha384 sha512 similar_to_escape split_part starts_with string_to_array
    string_to_table strpos substr substring to_ascii to_char to_hex to_number translate unistr upper
"""
_TIME = """
    age clock_timestamp date_bin date_part date_trunc extract isfinite justify_days justify_hours
    justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps
    statement_timestamp timeofday timezone to_date to_timestamp transaction_timestamp
"""
_JSON = """
    array_to_json json_agg json_array_elements json_array_elements_text json_array_length
    json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object json_object_agg json_object_keys json_populate_record
    json_populate_recordset json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_agg
    jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
    jsonb_build_object jsonb_concat jsonb_contained jsonb_contains jsonb_delete jsonb_delete_path
    jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_extract_path
    jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg jsonb_object_keys
    jsonb_path_exists jsonb_path_exists_tz jsonb_path_match jsonb_path_match_tz jsonb_path_query
    jsonb_path_query_array jsonb_path_query_array_tz jsonb_path_query_first
    jsonb_path_query_first_tz jsonb_path_query_tz jsonb_populate_record jsonb_populate_recordset
    jsonb_pretty jsonb_set jsonb_set_lax jsonb_strip_nulls jsonb_to_record jsonb_to_recordset
    jsonb_typeof row_to_json to_json to_jsonb
"""
_COLLECTIONS = """
    array_append array_cat array_dims array_fill array_length array_lower array_ndims
    array_position array_positions array_prepend array_remove array_replace array_to_string
    array_upper cardinality generate_series generate_subscripts trim_array unnest
    datemultirange daterange int4multirange int4range int8multirange int8range isempty lower_inc
    lower_inf multirange nummultirange numrange range_merge tsmultirange tsrange tstzmultirange
    tstzrange upper_inc upper_inf enum_first enum_last enum_range num_nonnulls num_nulls
"""
# Not ts_stat or ts_rewrite, which run a query given as text.
_SEARCH = """
    array_to_tsvector get_current_ts_config json_to_tsvector jsonb_to_tsvector numnode
    phraseto_tsquery plainto_tsquery querytree setweight strip to_tsquery to_tsvector ts_debug
    ts_delete ts_filter ts_headline ts_lexize ts_parse ts_rank ts_rank_cd ts_token_type
    tsquery_phrase tsvector_to_array websearch_to_tsquery
"""
_OTHER_TYPES = """
    abbrev broadcast family host hostmask inet_merge inet_same_family macaddr8_set7bit masklen
    netmask network set_masklen area bound_box box center circle diagonal diameter height isclosed
    isopen line lseg npoints path pclose point polygon popen radius slope width gen_random_uuid
    xml_is_well_formed xml_is_well_formed_content xml_is_well_formed_document xmlcomment xmlexists
    xpath xpath_exists bool bpchar cidr date float4 float8 int2 int4 int8 interval money name
    numeric oid regclass text time timestamp timestamptz timetz varchar bernoulli system
"""
_DESCRIPTIONS = """
    col_description current_database current_schema current_schemas current_setting current_user
    format_type getdatabaseencoding has_any_column_privilege has_column_privilege
    has_database_privilege has_function_privilege has_schema_privilege has_sequence_privilege
    has_table_privilege has_type_privilege inet_client_addr inet_client_port inet_server_addr
    inet_server_port obj_description oidvectortypes pg_backend_pid pg_blocking_pids
    pg_char_to_encoding pg_client_encoding pg_collation_for pg_collation_is_visible
    pg_column_compression pg_column_size pg_conf_load_time pg_current_wal_lsn pg_database_size
    pg_describe_object pg_encoding_to_char pg_function_is_visible pg_get_constraintdef pg_get_expr
    pg_get_function_arguments pg_get_function_identity_arguments pg_get_function_result
    pg_get_functiondef pg_get_indexdef pg_get_keywords pg_get_partition_constraintdef
    pg_get_partkeydef pg_get_ruledef pg_get_serial_sequence pg_get_statisticsobjdef
    pg_get_statisticsobjdef_columns pg_get_triggerdef pg_get_userbyid pg_get_viewdef pg_has_role
    pg_identify_object pg_index_column_has_property pg_index_has_property pg_indexes_size
    pg_is_in_recovery pg_is_other_temp_schema pg_last_wal_receive_lsn pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_my_temp_schema pg_operator_is_visible pg_options_to_table
    pg_partition_ancestors pg_partition_root pg_partition_tree pg_postmaster_start_time
    pg_relation_is_publishable pg_relation_size pg_size_bytes pg_size_pretty pg_table_is_visible
    pg_table_size pg_tablespace_size pg_total_relation_size pg_type_is_visible pg_typeof
    pg_wal_lsn_diff row_security_active session_user shobj_description to_regclass to_regcollation
    to_regnamespace to_regoper to_regoperator to_regproc to_regprocedure to_regrole to_regtype
    version
"""
RECENT_FUNCTIONS = _words(
    """
    any_value array_reverse array_sample array_shuffle array_sort casefold crc32 crc32c date_add
    date_subtract erf erfc gamma json_agg_strict json_object_agg_strict json_object_agg_unique
    json_object_agg_unique_strict jsonb_agg_strict jsonb_object_agg_strict jsonb_object_agg_unique
    jsonb_object_agg_unique_strict lgamma pg_basetype pg_input_error_info pg_input_is_valid
    random_normal system_user to_bin to_oct uuid_extract_timestamp uuid_extract_version uuidv4
    uuidv7 xmltext
    """
)
"""Those that came after PostgreSQL 15."""
FUNCTIONS = RECENT_FUNCTIONS | _words(
    _MATHS, _AGGREGATES, _TEXT, _TIME, _JSON, _COLLECTIONS, _SEARCH, _OTHER_TYPES, _DESCRIPTIONS
)
"""Functions of pg_catalog that only compute a value or describe the schema."""

# PostgreSQL reads `x.f` as `f(x)` when x has no column f. Without the catalog, only the name can
# tell a column from a call, so these two tables list the names that are taken for calls.
ROW_FUNCTIONS = _words(
    """
    any_out any_value anycompatible_out anycompatiblenonarray_out anyelement_out anynonarray_out
    array_agg concat hash_record hstore json_agg json_agg_strict json_build_array json_build_object
    jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object num_nonnulls num_nulls
    pg_collation_for pg_column_compression pg_column_size pg_column_toast_chunk_id pg_typeof
    quote_literal quote_nullable record_out record_send row_to_json st_asgeojson st_asmvt to_json
    to_jsonb
    """
)
"""They take a whole row. So does `count`, but it shows nothing of it and is a common column."""
_EFFECTS = """
    pg_* binary_upgrade_* brin_*summarize* gin_clean_pending_list dblink* *_to_xml* crosstab*
    lo_close lo_creat lo_create lo_get lo_import lo_tell lo_tell64 lo_unlink currval nextval
    setseed ts_stat txid_status amvalidate *_validator_* fmgr_*_validator plpgsql_* http_get
    http_head http_delete
"""
has_effects = re.compile("|".join(map(translate, _EFFECTS.split()))).match
"""Functions of one argument that write, wait, read files or run a query."""

_STATEMENT_NAMES = {
    "CreateStmt": "CREATE TABLE",
    "CreatedbStmt": "CREATE DATABASE",
    "CurrentOfExpr": "WHERE CURRENT OF",
    "DropdbStmt": "DROP DATABASE",
    "IndexStmt": "CREATE INDEX",
    "RenameStmt": "ALTER ... RENAME",
    "RuleStmt": "CREATE RULE",
    "TransactionStmt": "transaction control (BEGIN, COMMIT, ROLLBACK)",
    "VacuumStmt": "VACUUM or ANALYZE",
    "VariableSetStmt": "SET or RESET",
    "ViewStmt": "CREATE VIEW",
}


def describe(kind: str) -> str:
    """A node type in the words of SQL."""
    words = re.findall("[A-Z][a-z]*", kind.removesuffix("Stmt"))
    return _STATEMENT_NAMES.get(kind) or " ".join(words).upper()
