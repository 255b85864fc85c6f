"""Inference in Gaussian models, and filters that hold a Gaussian belief."""

from pgmlang.inference.algorithm import Records

EXACT: Records = ()
APPROXIMATE: Records = ()
DEFAULTS: Records = ()
