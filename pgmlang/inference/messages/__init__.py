"""Message passing and mean field over tables."""

from pgmlang.inference.algorithm import Records

EXACT: Records = ()
APPROXIMATE: Records = ()
DEFAULTS: Records = ()
