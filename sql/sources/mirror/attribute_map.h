/*
 * Maps the columns of a leaf to those of its mirror. A leaf row has the mirror's columns followed,
 * if the mirror's key is opaque, by the columns of the leaf's own key. For a remote leaf those key
 * columns have type text, because the foreign table may omit them.
 */
#ifndef FRESHET_ATTRIBUTE_MAP_H
#define FRESHET_ATTRIBUTE_MAP_H

#include "proto/codec.h"
#include "sql/sources/mirror/leaf.h"

typedef struct LeafAttrMap
{
	MemoryContext context;
	TupleDesc tupdesc;
	List *attnums; /* each column's attnum in the leaf; <= 0 if set_leaf_columns fills it */
	List *names;   /* for a remote leaf: each column's remote name, or NULL */
	List *key;     /* the column indexes of the leaf's key */
	TupleDesc key_tupdesc;
	Codec *codecs;
	bool runs_user_code;   /* decoding a value may run user code, such as a domain constraint */
	bool preserves_images; /* see is_image_preserved */

	/* Each column's index in the stream's WireRelation, or -1. NULL until get_wire_attr_map. */
	int *wire_columns;
} LeafAttrMap;

/*
 * Returns leaf->attr_map, building it if necessary. Returns NULL if the leaf's table no longer has
 * the mirror's columns and the leaf's key.
 */
extern LeafAttrMap *get_attr_map(Leaf *leaf);
/* Like get_attr_map, and sets wire_columns. Also returns NULL if `description` does not match. */
extern LeafAttrMap *get_wire_attr_map(Leaf *leaf, const WireRelation *description);

/* Frees leaf->attr_map, if any, so that the next use rebuilds it. */
extern void free_attr_map(Leaf *leaf);

/*
 * Returns the attnum in `leaf` of the column with the same name as `attnum` in `source`, or
 * InvalidAttrNumber if there is none.
 */
extern AttrNumber get_leaf_attnum(Oid source, AttrNumber attnum, Oid leaf);

/* Returns the key columns of `row`, as a row of attr_map->key_tupdesc. */
extern Row extract_leaf_key(const LeafAttrMap *attr_map, Row row);

/* Sets the leaf columns of `row`: the leaf's OID and, if the mirror has one, the opaque key. */
extern void set_leaf_columns(const Leaf *leaf, Row row);

/* Returns true if the mirror row `row` belongs to `leaf`. */
extern bool is_leaf_row(const Leaf *leaf, Row row);

/*
 * Returns true if `a` and `b` have the same key and leaf OID or, if `leaf` has no key, are
 * identical. Both must have their leaf columns set.
 */
extern bool is_same_source_row(const Leaf *leaf, Row a, Row b);

#endif
