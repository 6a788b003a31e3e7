/* Caches relation descriptions in a sorted array. */
#include "postgres_fe.h"

#include "applier/stream/relations.h"

/* Returns the index of the first entry whose OID is at least `oid`, or cache->count. */
static size_t
find_lower_bound(const RelationCache *cache, Oid oid)
{
	size_t low = 0, high = cache->count;

	while (low < high)
		if (cache->entries[(low + high) / 2]->oid < oid)
			low = (low + high) / 2 + 1;
		else
			high = (low + high) / 2;
	return low;
}

const WireRelation *
find_relation(const RelationCache *cache, Oid oid)
{
	size_t index = find_lower_bound(cache, oid);

	return index < cache->count && cache->entries[index]->oid == oid ? cache->entries[index] : NULL;
}

void
cache_relation(RelationCache *cache, const WireRelation *relation)
{
	size_t index = find_lower_bound(cache, relation->oid);

	if (find_relation(cache, relation->oid) != NULL)
		freshet__relation__free_unpacked(cache->entries[index], &wire_allocator);
	else
	{
		cache->entries = pg_realloc(cache->entries, ++cache->count * sizeof(WireRelation *));
		memmove(cache->entries + index + 1, cache->entries + index,
		        (cache->count - 1 - index) * sizeof(WireRelation *));
	}
	cache->entries[index] = copy_wire_relation(relation);
}

void
clear_relation_cache(RelationCache *cache)
{
	for (size_t i = 0; i < cache->count; i++)
		freshet__relation__free_unpacked(cache->entries[i], &wire_allocator);
	free(cache->entries);
	*cache = (RelationCache){0};
}

WireRelation *
create_text_relation(Oid oid, size_t column_count)
{
	WireRelation *relation =
		palloc(sizeof(WireRelation) + column_count * (sizeof(WireColumn *) + sizeof(WireColumn)));

	freshet__relation__init(relation);
	relation->oid = oid;
	relation->n_columns = column_count;
	relation->columns = (WireColumn **) (relation + 1);
	for (size_t i = 0; i < column_count; i++)
		freshet__column__init(relation->columns[i] =
		                          (WireColumn *) (relation->columns + column_count) + i);
	return relation;
}
