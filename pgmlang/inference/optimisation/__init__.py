"""The best assignment where elimination is out of reach: cuts, moves and duals."""

from pgmlang.inference.algorithm import Records

EXACT: Records = ()
APPROXIMATE: Records = ()
DEFAULTS: Records = ()
