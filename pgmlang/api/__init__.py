"""What `import pgmlang` offers."""

from pgmlang.api.convert import convert
from pgmlang.api.loading import load, loads
from pgmlang.api.model import Model
from pgmlang.api.program import Program
from pgmlang.graph.answers import Joint, Marginal
from pgmlang.report.presented import Answer, Plan

__all__ = ["Answer", "Joint", "Marginal", "Model", "Plan", "Program", "convert", "load", "loads"]
