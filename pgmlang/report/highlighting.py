"""A Pygments lexer for `.pgm`, found through its entry point."""

from typing import ClassVar

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from pgmlang.distributions import DISTRIBUTIONS
from pgmlang.semantics.functions import CONSTANTS, FUNCTIONS
from pgmlang.syntax.lexer import RESERVED, SOFT_KEYWORDS

TYPES = ("bool", "int", "real", "positive", "probability", "simplex", "covariance")
QUESTIONS = ("marginal", "joint", "expect", "map", "evidence", "filter", "sample", "fit")
_CALLED = r"(?=\s*\()"


class PgmLexer(RegexLexer):
    name = "pgmlang"
    aliases: ClassVar = ["pgm", "pgmlang"]
    filenames: ClassVar = ["*.pgm"]
    tokens: ClassVar = {
        "root": [
            (r"\s+", Text.Whitespace),
            (r"#.*", Comment.Single),
            (r'"(\\.|[^"\\\n])*"', String.Double),
            (r"`(\\.|[^`\\\n])*`", Name),
            (r"(\d+(\.(?!\.)\d*)?|\.\d+)([eE][+-]?\d+)?", Number),
            (words(["true", "false", *CONSTANTS], suffix=r"\b"), Keyword.Constant),
            (words(sorted(RESERVED), suffix=r"\b"), Keyword),
            (words(sorted(SOFT_KEYWORDS), suffix=r"\b(?!\[|[ \t]*(~|=(?![=>])))"), Keyword),
            (words(TYPES, suffix=r"\b(?![ \t]*\()"), Keyword.Type),
            (words([*DISTRIBUTIONS, "Truncated"], suffix=_CALLED), Name.Class),
            (words([*FUNCTIONS, *QUESTIONS], suffix=_CALLED), Name.Builtin),
            (r"\w+", Name),
            (r"\.\.<?|[-+*/%@^<>=!~]+", Operator),
            (r"[()\[\]{}:,.]", Punctuation),
        ]
    }
