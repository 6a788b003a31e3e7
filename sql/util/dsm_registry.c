/*
 * GetNamedDSMSegment for PostgreSQL 15 and 16, which have no DSM registry. The spare shared memory
 * that could hold one can be exhausted by an overflow of the lock table, so a file stores the
 * segment's handle instead.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "pgstat.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "storage/lwlock.h"

#include "proto/compat.h"

#ifdef NEEDS_DSM_REGISTRY

/*
 * The file survives a restart, after which its handle may identify an unrelated segment. So a
 * segment starts with its name.
 */
typedef struct NamedSegment
{
	char name[NAMEDATALEN];
	char contents[FLEXIBLE_ARRAY_MEMBER];
} NamedSegment;

/*
 * Attaches to the segment whose handle is in the file `fd`. Returns NULL if there is none, or if it
 * does not have `name` and at least `size` bytes.
 */
static dsm_segment *
attach_named_segment(int fd, const char *name, size_t size)
{
	dsm_handle handle;
	dsm_segment *segment;

	if (read(fd, &handle, sizeof(handle)) != sizeof(handle) || dsm_find_mapping(handle) != NULL ||
	    (segment = dsm_attach(handle)) == NULL)
		return NULL;
	if (dsm_segment_map_length(segment) >= size &&
	    strncmp(((NamedSegment *) dsm_segment_address(segment))->name, name, NAMEDATALEN) == 0)
		return segment;
	dsm_detach(segment);
	return NULL;
}

void *
GetNamedDSMSegment(const char *name, size_t size, void (*initialize)(void *), bool *found)
{
	char *path = psprintf("%s/%s", PG_STAT_TMP_DIR, name);
	int fd = OpenTransientFile(path, O_RDWR | O_CREAT | PG_BINARY);
	dsm_segment *segment;

	if (fd < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	segment = attach_named_segment(fd, name, sizeof(NamedSegment) + size);
	*found = segment != NULL;
	if (segment == NULL)
	{
		NamedSegment *named;
		dsm_handle handle;

		segment = dsm_create(sizeof(NamedSegment) + size, 0);
		handle = dsm_segment_handle(segment);
		named = dsm_segment_address(segment);
		strlcpy(named->name, name, NAMEDATALEN);
		initialize(named->contents);
		if (pwrite(fd, &handle, sizeof(handle), 0) != sizeof(handle))
			ereport(ERROR, errcode_for_file_access(),
			        errmsg("could not write file \"%s\": %m", path));
		dsm_pin_segment(segment);
	}
	dsm_pin_mapping(segment);
	LWLockRelease(AddinShmemInitLock);
	CloseTransientFile(fd);
	return ((NamedSegment *) dsm_segment_address(segment))->contents;
}

#endif
