"""Data input: CSV, JSON and .npz files, Python values, arrays and data frames."""

from pgmlang.formats.data.cells import Bound, Cells, Request
from pgmlang.formats.data.csv_writer import csv_cell, csv_joined, csv_lines, csv_runs
from pgmlang.formats.data.documents import read_json
from pgmlang.formats.data.nested import cells_of
from pgmlang.formats.data.rows import Rows, read_rows
from pgmlang.formats.data.sources import Sources
from pgmlang.formats.data.values import number_of

__all__ = [
    "Bound",
    "Cells",
    "Request",
    "Rows",
    "Sources",
    "cells_of",
    "csv_cell",
    "csv_joined",
    "csv_lines",
    "csv_runs",
    "number_of",
    "read_json",
    "read_rows",
]
