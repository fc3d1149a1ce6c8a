"""The functions of PostgreSQL's usual extensions that only compute a value.

Each is named in full. A pattern such as `st_*` would also admit those that take a table's name, as
`ST_EstimatedExtent` does, or that change a topology.
"""

SCHEMAS = frozenset({"public", "extensions"})
"""Where extensions are installed: by default, and on Supabase."""

_POSTGIS = """
    3dclosestpoint 3ddfullywithin 3ddistance 3ddwithin 3dextent 3dintersects 3dlength 3dmakebox
    3dmaxdistance 3dperimeter addmeasure addpoint affine angle area asbinary asencodedpolyline
    asewkb asewkt asgeojson asgml ashexewkb askml aslatlontext asmvt asmvtgeom assvg astext astwkb
    azimuth boundary boundingdiagonal buffer buildarea centroid chaikinsmoothing clipbybox2d
    closestpoint clusterdbscan clusterintersecting clusterkmeans clusterwithin collect
    collectionextract collectionhomogenize concavehull contains containsproperly convexhull coorddim
    coveredby covers crosses curvetoline delaunaytriangles dfullywithin difference dimension
    disjoint distance distancesphere distancespheroid dump dumppoints dumprings dumpsegments dwithin
    endpoint envelope equals expand extent exteriorring flipcoordinates force2d force3d
    forcecollection forcepolygonccw forcepolygoncw forcerhr frechetdistance generatepoints
    geogfromtext geogfromwkb geographyfromtext geohash geometricmedian geometryfromtext geometryn
    geometrytype geomfromewkb geomfromewkt geomfromgeohash geomfromgeojson geomfromgml geomfromkml
    geomfromtext geomfromtwkb geomfromwkb hausdorffdistance hexagon hexagongrid interiorringn
    intersection intersects isclosed iscollection isempty isring issimple isvalid isvaliddetail
    isvalidreason length length2d lengthspheroid linefromencodedpolyline linefrommultipoint
    linefromtext lineinterpolatepoint lineinterpolatepoints linelocatepoint linemerge linesubstring
    longestline m makebox2d makeenvelope makeline makepoint makepointm makepolygon makevalid
    maxdistance maximuminscribedcircle memsize minimumboundingcircle minimumboundingradius multi
    ndims node normalize npoints nrings numgeometries numinteriorrings numpoints offsetcurve
    orderingequals orientedenvelope overlaps perimeter point pointfromgeohash pointfromtext pointm
    pointn pointonsurface points pointz polygon polygonfromtext polygonize project reduceprecision
    relate removepoint removerepeatedpoints reverse rotate scale segmentize setpoint setsrid
    shiftlongitude shortestline simplify simplifypreservetopology simplifyvw snap snaptogrid split
    square squaregrid srid startpoint subdivide summary symdifference tileenvelope touches transform
    translate unaryunion union voronoilines voronoipolygons within x xmax xmin y ymax ymin z zmax
    zmin
"""
BY_EXTENSION = {
    "citext": "citext",
    "cube": """
        cube cube_contained cube_contains cube_dim cube_distance cube_enlarge cube_inter
        cube_is_point cube_ll_coord cube_overlap cube_size cube_subset cube_union cube_ur_coord
        distance_chebyshev distance_taxicab
    """,
    "earthdistance": """
        earth earth_box earth_distance gc_to_sec geo_distance latitude ll_to_earth longitude
        sec_to_gc
    """,
    "fuzzystrmatch": """
        daitch_mokotoff difference dmetaphone dmetaphone_alt levenshtein levenshtein_less_equal
        metaphone soundex text_soundex
    """,
    "hstore": """
        akeys avals defined delete each exist exists_all exists_any fetchval hstore hstore_to_array
        hstore_to_json hstore_to_json_loose hstore_to_jsonb hstore_to_jsonb_loose hstore_to_matrix
        isdefined isexists populate_record skeys slice slice_array svals
    """,
    "intarray": "icount idx intset sort sort_asc sort_desc subarray uniq",
    "isn": "is_valid isbn isbn13 ismn ismn13 issn issn13 make_valid upc",
    "ltree": "index lca ltree2text nlevel subltree subpath text2ltree",
    "pg_trgm": "show_limit show_trgm similarity strict_word_similarity word_similarity",
    "pgcrypto": "armor crypt dearmor digest gen_random_bytes gen_salt hmac",
    "postgis": " ".join(f"st_{name}" for name in _POSTGIS.split())
    + " box2d box3d geography geometry geometrytype postgis_full_version postgis_version",
    "tsm_system_rows": "system_rows",
    "unaccent": "unaccent",
    "uuid-ossp": """
        uuid_generate_v1 uuid_generate_v1mc uuid_generate_v3 uuid_generate_v4 uuid_generate_v5
        uuid_nil uuid_ns_dns uuid_ns_oid uuid_ns_url uuid_ns_x500
    """,
    "vector": """
        array_to_vector binary_quantize cosine_distance hamming_distance inner_product
        jaccard_distance l1_distance l2_distance l2_norm l2_normalize subvector vector_dims
        vector_norm
    """,
}
FUNCTIONS = frozenset(" ".join(BY_EXTENSION.values()).split())
