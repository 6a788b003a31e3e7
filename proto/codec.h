/* Converts datums to and from wire values. */
#ifndef FRESHET_CODEC_H
#define FRESHET_CODEC_H

#include "fmgr.h"
#include "utils/guc.h"

#include "proto/rows_reader.h"
#include "proto/rows_writer.h"

/* How the values of one column are encoded or decoded. */
typedef struct Codec
{
	WireEncoding encoding;
	Oid type; /* the base type, so that decoding runs no domain constraints */
	int32 typmod;
	int16 length; /* typlen */
	bool is_unsigned;
	int text_encoding;   /* character encoding of text on the wire */
	bool is_foreign;     /* text comes from a remote server, and must be validated */
	bool is_raw_varlena; /* the varlena's contents are its wire form */
	FmgrInfo function;   /* the type's output, send, input or receive function */
	Oid io_parameter;
} Codec;

/* Initializes `codec` to encode values of `type`. as_text forces the TEXT encoding. */
extern void init_write_codec(Codec *codec, Oid type, int32 typmod, bool as_text, int text_encoding);

/*
 * Initializes `codec` to decode values of `type`. is_foreign means that they come from a remote
 * server, and therefore always as text, as for postgres_fdw.
 */
extern void init_read_codec(Codec *codec, Oid type, int32 typmod, bool is_foreign);

/*
 * Returns true if decoding restores a value's binary image. An array, for example, has several, and
 * its text form gives only one of them.
 */
extern bool is_image_preserved(const Codec *codec);

/* Appends the non-null `value` to `writer`. */
extern void encode_value(Codec *codec, RowsWriter *writer, Datum value);

/* Returns the datum for the non-null `value`, allocated in the current memory context. */
extern Datum decode_value(Codec *codec, const WireValue *value);

/*
 * Converts `text` from the database encoding to text_encoding. Returns `text` itself if no
 * conversion is needed, and otherwise a null-terminated copy.
 */
extern char *convert_to_wire_text(const char *text, int length, int text_encoding);

/* Returns the ID of the encoding that relation->text_encoding names, or PG_UTF8 if it is empty. */
extern int get_text_encoding(const WireRelation *relation);

/* Sets WIRE_SETTINGS with `action`. Call it before either encoding or decoding values. */
extern void apply_wire_settings(GucAction action);

#endif
