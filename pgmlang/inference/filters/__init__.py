"""Filters and smoothers for sequences of finite states."""

from pgmlang.inference.algorithm import Records

EXACT: Records = ()
APPROXIMATE: Records = ()
DEFAULTS: Records = ()
