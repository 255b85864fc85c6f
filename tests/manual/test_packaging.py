"""The package declares what it imports, and exports what it returns."""

import re
import sys
import tomllib

import pgmlang
from tests.manual.pages import ROOT


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [listed for name, listed in project["optional-dependencies"].items() if name != "dev"]
    requirements = [one for listed in (project["dependencies"], *extras) for one in listed]
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob("pgmlang/**/*.py"))
    pattern = r'^ *from (\w+)[\w.]* import |^ *import (\w+)[\w.]*(?: as \w+)?$|\boptional\("(\w+)'
    imported = {"".join(groups) for groups in re.findall(pattern, source, re.M)}
    third_party = imported - sys.stdlib_module_names - {"pgmlang"}
    assert third_party == {requirement.partition(">=")[0] for requirement in requirements}


def test_public_types_are_exported():
    assert all(getattr(pgmlang, name).__name__ == name for name in pgmlang.__all__)
    model = pgmlang.load(ROOT / "examples/diagnosis.pgm")
    assert isinstance(model.explain("battery"), pgmlang.Explanation)
    assert isinstance(model.compare("marginal(fuel)", using="elimination"), pgmlang.Comparison)
    assert isinstance(pgmlang.load(ROOT / "examples/call_centre.pgm").stream(), pgmlang.Stream)
