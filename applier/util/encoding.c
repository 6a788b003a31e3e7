/* Stores the name of the target database's encoding for all threads. */
#include "postgres_fe.h"

#include "libpq-fe.h"

#include "applier/util/encoding.h"

static const char *_Atomic target_encoding = "UTF8";

const char *
get_target_encoding(void)
{
	return target_encoding;
}

/* pg_encoding_to_char returns a static string. */
void
set_target_encoding(const char *name)
{
	target_encoding = pg_encoding_to_char(pg_char_to_encoding(name));
}
