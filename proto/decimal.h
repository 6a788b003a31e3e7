/*
 * Converts a numeric with few digits to a scaled integer. The server exports no function for that,
 * and its arithmetic allocates memory for each value. This reads the on-disk short format, which is
 * stable because pg_upgrade depends on it.
 */
#ifndef FRESHET_DECIMAL_H
#define FRESHET_DECIMAL_H

#include "fmgr.h"

#include "proto/compat.h"

/* Represents the value units / 10^scale. */
typedef struct Decimal
{
	int64 units;
	int scale;
} Decimal;

/*
 * The short format is a 16-bit header, then groups of four decimal digits. The weight is the
 * exponent of the first group, in base 10000.
 */
#define DECIMAL_IS_SHORT(header) ((header) >> 14 == 2)
#define DECIMAL_IS_NEGATIVE(header) ((header) >> 13 & 1)
#define DECIMAL_SCALE(header) ((header) >> 7 & 63)
#define DECIMAL_WEIGHT(header) (((header) &63) - ((header) &64))
#define DECIMAL_MAX_GROUPS 4

/*
 * Converts `numeric` to *decimal. Returns false if it is NaN, infinite or not in the short format,
 * or needs more than DECIMAL_MAX_GROUPS digit groups.
 */
static inline bool
unpack_decimal(Datum numeric, Decimal *decimal)
{
	static const int padding_divisors[] = {1, 1000, 100, 10};
	const struct varlena *stored = PG_DETOAST_DATUM_PACKED(numeric);
	const char *data = VARDATA_ANY(stored);
	int stored_group_count = (int) (VARSIZE_ANY_EXHDR(stored) / sizeof(uint16)) - 1;
	uint16 header, group;
	int group_count;

	memcpy(&header, data, sizeof(header));
	*decimal = (Decimal){.scale = DECIMAL_SCALE(header)};
	group_count = DECIMAL_WEIGHT(header) + 1 + (decimal->scale + 3) / 4;
	if (!DECIMAL_IS_SHORT(header) || group_count > DECIMAL_MAX_GROUPS ||
	    group_count < stored_group_count)
		return false;
	for (int i = 1; i <= group_count; i++)
	{
		group = 0;
		if (i <= stored_group_count)
			memcpy(&group, data + i * sizeof(group), sizeof(group));
		decimal->units = decimal->units * 10000 + group;
	}
	decimal->units /= DECIMAL_IS_NEGATIVE(header) ? -padding_divisors[decimal->scale % 4]
	                                              : padding_divisors[decimal->scale % 4];
	return true;
}

/* A sign, a decimal point, and one digit more than the maximum scale of 63. */
#define DECIMAL_TEXT_BYTES 66

/*
 * Writes the text that numeric_out would, without a terminator, so that it ends just before `end`.
 * Returns its start. The buffer needs DECIMAL_TEXT_BYTES.
 */
static inline char *
format_decimal(Decimal decimal, char *end)
{
	uint64 remaining = decimal.units < 0 ? -decimal.units : decimal.units;

	for (int digit_index = 0; remaining > 0 || digit_index <= decimal.scale;
	     digit_index++, remaining /= 10)
	{
		if (digit_index == decimal.scale && digit_index > 0)
			*--end = '.';
		*--end = (char) ('0' + remaining % 10);
	}
	if (decimal.units < 0)
		*--end = '-';
	return end;
}

#endif
