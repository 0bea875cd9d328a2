"""Side tables: files of values per frame, which an entry's `join` adds to a dataset's columns."""

from robomix.sources.joined.matching import Join
from robomix.sources.joined.source import JoinedTable, join_table, tables_of
from robomix.sources.joined.writing import write_side_table

__all__ = ["Join", "JoinedTable", "join_table", "tables_of", "write_side_table"]
