/* Writes the rows or the change that a stored operator computes to its table. */
#ifndef FRESHET_TABLE_WRITER_H
#define FRESHET_TABLE_WRITER_H

#include "sql/operators/operator.h"

/* Sends the change of op's table to `output` or, without is_delta, all its rows. */
typedef void (*RowProducer)(Op *op, bool is_delta, Sink *output);

/* Applies the change from `produce` to the table of op. Passes the net change to `applied`. */
extern void write_table_change(Op *op, RowProducer produce, Sink *applied);

/* Like write_table_change, but replaces the table's rows, and creates any index that it lacks. */
extern void write_table_rows(Op *op, RowProducer produce, Sink *applied);

/* Calls emit_change or, without is_delta, emit_all_rows. */
extern void emit_rows(Op *op, bool is_delta, Sink *sink);

#endif
