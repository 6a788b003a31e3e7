/* Converts datums to and from the encodings of the wire format. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "proto/codec.h"
#include "proto/compat.h"
#include "proto/decimal.h"

void
apply_wire_settings(GucAction action)
{
	static const char *const settings[][2] = WIRE_SETTINGS;

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION, action, true,
		                  0, false);
}

/*
 * Returns the encoding for codec->type, and sets codec->is_unsigned and codec->is_raw_varlena.
 * BINARY is limited to types whose send format contains no text and no OID, which would depend on
 * the client encoding or on the server. A typical numeric is shorter as text.
 */
static WireEncoding
choose_encoding(Codec *codec)
{
	switch (codec->type)
	{
		case OIDOID:
		case XIDOID:
		case CIDOID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGTYPEOID:
		case REGROLEOID:
		case REGNAMESPACEOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
			codec->is_unsigned = true;
			return ENCODING(INTEGER);
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case MONEYOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return ENCODING(INTEGER);
		case FLOAT4OID:
			return ENCODING(FLOAT);
		case FLOAT8OID:
			return ENCODING(DOUBLE);
		case BYTEAOID:
			codec->is_raw_varlena = true;
			return ENCODING(BINARY);
		case UUIDOID:
		case INTERVALOID:
		case TIMETZOID:
		case INETOID:
		case CIDROID:
		case MACADDROID:
		case MACADDR8OID:
		case BITOID:
		case VARBITOID:
		case POINTOID:
		case LSEGOID:
		case LINEOID:
		case BOXOID:
		case PATHOID:
		case POLYGONOID:
		case CIRCLEOID:
			return ENCODING(BINARY);
		case BPCHAROID:
			codec->is_raw_varlena = true;
			return codec->typmod >= 0 ? ENCODING(PADDED_TEXT) : ENCODING(TEXT);
		case TEXTOID:
		case VARCHAROID:
		case JSONOID:
		case XMLOID:
			codec->is_raw_varlena = true;
			return ENCODING(TEXT);
		default:
			return ENCODING(TEXT);
	}
}

/* Initializes the fields of `codec` that reading and writing share, for the base type of `type`. */
static void
init_codec(Codec *codec, Oid type, int32 typmod, bool as_text)
{
	*codec = (Codec){.typmod = typmod, .text_encoding = GetDatabaseEncoding()};
	codec->type = getBaseTypeAndTypmod(type, &codec->typmod);
	codec->length = get_typlen(codec->type);
	codec->encoding = as_text ? ENCODING(TEXT) : choose_encoding(codec);
}

bool
is_image_preserved(const Codec *codec)
{
	return codec->encoding != ENCODING(TEXT) || codec->is_raw_varlena ||
	       codec->type == NUMERICOID || codec->type == JSONBOID || codec->type == NAMEOID ||
	       codec->type == CHAROID || codec->type == PG_LSNOID || type_is_enum(codec->type);
}

void
init_write_codec(Codec *codec, Oid type, int32 typmod, bool as_text, int text_encoding)
{
	Oid function;
	bool is_varlena;

	init_codec(codec, type, typmod, as_text);
	codec->text_encoding = text_encoding;
	if (codec->encoding == ENCODING(BINARY))
		getTypeBinaryOutputInfo(codec->type, &function, &is_varlena);
	else
		getTypeOutputInfo(codec->type, &function, &is_varlena);
	fmgr_info(function, &codec->function);
}

void
init_read_codec(Codec *codec, Oid type, int32 typmod, bool is_foreign)
{
	Oid function;

	init_codec(codec, type, typmod, is_foreign);
	codec->is_foreign = is_foreign;
	if (codec->encoding == ENCODING(BINARY))
		getTypeBinaryInputInfo(codec->type, &function, &codec->io_parameter);
	else
		getTypeInputInfo(codec->type, &function, &codec->io_parameter);
	fmgr_info(function, &codec->function);
}

/*
 * Returns true if text must be converted between the database encoding and text_encoding. SQL_ASCII
 * data has no known encoding, so it is sent unconverted.
 */
static bool
needs_conversion(int text_encoding)
{
	return GetDatabaseEncoding() != text_encoding && GetDatabaseEncoding() != PG_SQL_ASCII;
}

char *
convert_to_wire_text(const char *text, int length, int text_encoding)
{
	return needs_conversion(text_encoding) ? pg_server_to_any(text, length, text_encoding)
	                                       : (char *) text;
}

int
get_text_encoding(const WireRelation *relation)
{
	int encoding =
		*relation->text_encoding != '\0' ? pg_char_to_encoding(relation->text_encoding) : PG_UTF8;

	if (encoding < 0)
		elog(ERROR, "invalid text encoding \"%s\"", relation->text_encoding);
	return encoding;
}

/* Writes `length` bytes of `text`, converted to codec->text_encoding. */
static void
write_text(const Codec *codec, RowsWriter *writer, const char *text, size_t length)
{
	const char *converted = convert_to_wire_text(text, (int) length, codec->text_encoding);

	write_bytes(writer, converted, converted == text ? length : strlen(converted));
}

/* Widens a pass-by-value datum of codec->length bytes to int64. */
static int64
convert_to_int64(const Codec *codec, Datum value)
{
	switch (codec->length)
	{
		case 1:
			return DatumGetBool(value);
		case 2:
			return DatumGetInt16(value);
		case 4:
			return codec->is_unsigned ? (int64) DatumGetUInt32(value) : DatumGetInt32(value);
		default:
			return DatumGetInt64(value);
	}
}

/* Writes the contents of `value` as bytes or text. For PADDED_TEXT, it omits trailing spaces. */
static void
write_varlena(const Codec *codec, RowsWriter *writer, struct varlena *value)
{
	char *data = VARDATA_ANY(value);
	int length = (int) VARSIZE_ANY_EXHDR(value);

	if (codec->encoding == ENCODING(PADDED_TEXT))
		length = bpchartruelen(data, length);
	if (codec->encoding == ENCODING(BINARY))
		write_bytes(writer, data, length);
	else
		write_text(codec, writer, data, length);
}

static void
write_decimal(RowsWriter *writer, Decimal decimal)
{
	char text[DECIMAL_TEXT_BYTES];
	const char *start = format_decimal(decimal, text + sizeof(text));

	write_bytes(writer, start, text + sizeof(text) - start);
}

void
encode_value(Codec *codec, RowsWriter *writer, Datum value)
{
	Decimal decimal;

	if (codec->encoding == ENCODING(INTEGER))
		write_value(writer, &writer->integers, &(int64){convert_to_int64(codec, value)},
		            sizeof(int64));
	else if (codec->is_raw_varlena)
		write_varlena(codec, writer, PG_DETOAST_DATUM_PACKED(value));
	else if (codec->encoding == ENCODING(FLOAT))
		write_value(writer, &writer->floats, &(float4){DatumGetFloat4(value)}, sizeof(float4));
	else if (codec->encoding == ENCODING(DOUBLE))
		write_value(writer, &writer->doubles, &(float8){DatumGetFloat8(value)}, sizeof(float8));
	else if (codec->encoding == ENCODING(BINARY))
		write_varlena(codec, writer, SendFunctionCall(&codec->function, value));
	else if (codec->type == NUMERICOID && unpack_decimal(value, &decimal))
		write_decimal(writer, decimal);
	else
	{
		const char *text = OutputFunctionCall(&codec->function, value);

		write_text(codec, writer, text, strlen(text));
	}
}

/* Returns the datum for a value in the BINARY encoding. */
static Datum
read_binary(Codec *codec, const WireValue *value)
{
	StringInfoData buffer;

	if (codec->is_raw_varlena)
		return PointerGetDatum(cstring_to_text_with_len(value->data, (int) value->length));
	buffer.data = palloc0(value->length + 1);
	buffer.len = buffer.maxlen = (int) value->length;
	buffer.cursor = 0;
	memcpy(buffer.data, value->data, value->length);
	return ReceiveFunctionCall(&codec->function, &buffer, codec->io_parameter, codec->typmod);
}

/* Returns the datum for a value in the TEXT or PADDED_TEXT encoding. */
static Datum
read_text(Codec *codec, const WireValue *value)
{
	const char *text = value->data;
	int length = (int) value->length;

	if (needs_conversion(codec->text_encoding) || codec->is_foreign)
		text = pg_any_to_server(text, length, codec->text_encoding);
	if (text != value->data)
		length = (int) strlen(text);
	if (codec->is_raw_varlena && codec->encoding == ENCODING(TEXT))
		return PointerGetDatum(cstring_to_text_with_len(text, length));
	return InputFunctionCall(&codec->function, pnstrdup(text, length), codec->io_parameter,
	                         codec->typmod);
}

Datum
decode_value(Codec *codec, const WireValue *value)
{
	switch (codec->encoding)
	{
		case ENCODING(INTEGER):
			return codec->length == 8 ? Int64GetDatum(value->integer)
			                          : Int32GetDatum((int32) value->integer);
		case ENCODING(FLOAT):
			return Float4GetDatum(value->float4_value);
		case ENCODING(DOUBLE):
			return Float8GetDatum(value->float8_value);
		case ENCODING(BINARY):
			return read_binary(codec, value);
		default:
			return read_text(codec, value);
	}
}
