"""A graph read as a sequence: a few kinds of step, each a small model with no plates."""

from pgmlang.views.chain.chain import Chain
from pgmlang.views.chain.feeds import Feed
from pgmlang.views.chain.recognition import Outlook, recognise
from pgmlang.views.chain.slices import Block, Cell, Slice
from pgmlang.views.chain.terms import Term

__all__ = ["Block", "Cell", "Chain", "Feed", "Outlook", "Slice", "Term", "recognise"]
