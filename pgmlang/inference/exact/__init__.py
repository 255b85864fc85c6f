"""Exact inference over finite variables."""

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm
from pgmlang.inference.exact.conditioning import propose_conditioning
from pgmlang.inference.exact.elimination import (
    propose_bp,
    propose_elimination,
    propose_junction_tree,
)
from pgmlang.inference.exact.enumeration import propose_enumeration
from pgmlang.inference.finite import FiniteAlgorithm

_QUESTIONS: frozenset[Question] = frozenset(
    {"marginal", "joint", "expect", "map", "evidence", "sample"}
)

ALGORITHMS: tuple[FiniteAlgorithm, ...] = (
    Algorithm(
        "junction_tree",
        "Exact",
        "finite variables, when the cliques fit in memory",
        "exact",
        _QUESTIONS,
        propose_junction_tree,
    ),
    Algorithm(
        "elimination",
        "Exact",
        "finite variables, when the tables that it makes fit in memory",
        "exact",
        _QUESTIONS,
        propose_elimination,
    ),
    Algorithm(
        "conditioning",
        "Exact",
        "finite variables, in any memory: it repeats work where tables would not fit",
        "exact",
        _QUESTIONS,
        propose_conditioning,
    ),
    Algorithm(
        "bp",
        "Message passing",
        "finite variables whose factor graph has no loops",
        "exact",
        _QUESTIONS,
        propose_bp,
    ),
    Algorithm(
        "enumeration",
        "Exact",
        "finite variables with few joint states",
        "exact",
        _QUESTIONS,
        propose_enumeration,
    ),
)
