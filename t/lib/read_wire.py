"""Decodes freshet_decoder's messages using only the .proto file, sharing no code with Freshet.

Reads one hexadecimal message per line from stdin and prints a JSON array. Fails if a message has
too few or too many values, or has rows of a table with no preceding Relation.
"""
import json
import struct
import sys

from freshet_pb2 import Column, Message, Relation, Rows


def has_bit(mask, index):
    return index // 8 < len(mask) and mask[index // 8] >> index % 8 & 1


class ValueReader:
    """Reads the values of a Rows message in order, each as a string, or None for NULL."""

    def __init__(self, rows):
        self.rows = rows
        self.value_count = 0
        self.offset = 0
        self.integers = iter(rows.integers)
        self.floats = iter(rows.floats)
        self.doubles = iter(rows.doubles)
        self.lengths = iter(rows.lengths)

    def read_value(self, column):
        self.value_count += 1
        if has_bit(self.rows.nulls, self.value_count - 1):
            return None
        if column.encoding == Column.INTEGER:
            return str(next(self.integers))
        if column.encoding == Column.FLOAT:
            return struct.pack(">f", next(self.floats)).hex()
        if column.encoding == Column.DOUBLE:
            return struct.pack(">d", next(self.doubles)).hex()
        start = self.offset
        self.offset += next(self.lengths)
        data = self.rows.data[start:self.offset]
        if column.encoding == Column.BINARY:
            return data.hex()
        return data.decode(errors="backslashreplace").ljust(column.width)

    def read_row(self, columns):
        return [[column.name, self.read_value(column)] for column in columns]

    def is_exhausted(self):
        remaining = [*self.integers, *self.floats, *self.doubles, *self.lengths]
        return not remaining and self.offset == len(self.rows.data)


def read_changes(rows, relation):
    """Yields a dict for each change in rows: table, action, and d_row, i_row or both."""
    values = ValueReader(rows)
    masks = rows.changed_cols
    mask_bytes = (len(relation.columns) + 7) // 8
    identity = [
        column for column in relation.columns
        if relation.identity == Relation.FULL or (relation.identity == Relation.KEY and column.key)
    ]
    for action in rows.actions:
        change = {"table": relation.name, "action": Rows.Action.Name(action)}
        columns = relation.columns
        if action == Rows.DI:
            assert len(masks) >= mask_bytes, "changed_cols has no mask for a DI action"
            columns = [column for index, column in enumerate(columns) if has_bit(masks, index)]
            masks = masks[mask_bytes:]
        if action != Rows.I:
            change["d_row"] = values.read_row(identity)
        if action != Rows.D:
            change["i_row"] = values.read_row(columns)
        yield change
    assert values.is_exhausted() and not masks, "values are remaining over"


def convert_to_dict(message):
    """Returns all fields of message except rows, including defaults, with enum values by name."""
    def convert_value(field, value):
        if field.message_type:
            return convert_to_dict(value)
        if field.type == field.TYPE_BYTES:
            return value.hex()
        return field.enum_type.values_by_number[value].name if field.enum_type else value

    return {
        field.name: [convert_value(field, element) for element in getattr(message, field.name)]
        if field.label == field.LABEL_REPEATED
        else convert_value(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields if field.name != "rows"
    }


def read_messages(lines):
    """Yields a dict for each line's message, with table OIDs resolved and rows decoded."""
    relations_by_oid = {}
    names_by_oid = {}
    for line in lines:
        serialized = bytes.fromhex(line)
        message = Message.FromString(serialized)
        result = convert_to_dict(message)
        for relation, fields in zip(message.relations, result["relations"]):
            if relation.withdrawn:
                relations_by_oid.pop(relation.oid, None)
                fields["name"] = names_by_oid.get(relation.oid, "?")
            else:
                relations_by_oid[relation.oid] = relation
                names_by_oid[relation.oid] = relation.name
        for field in "truncated", "rewritten":
            result[field] = [relations_by_oid[oid].name for oid in result[field]]
        result["changes"] = [
            change for rows in message.rows
            for change in read_changes(rows, relations_by_oid[rows.relation])
        ]
        result["size"] = len(serialized)
        yield result


if __name__ == "__main__":
    print(json.dumps(list(read_messages(sys.stdin))))
