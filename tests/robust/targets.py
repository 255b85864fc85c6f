"""What is fuzzed: sound files of each kind, and the commands that read them."""

import io
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.manual.pages import EXAMPLES, PAGES, ROOT, blocks
from tests.robust.families import QUESTIONS
from tests.robust.mutation import json_changed, model_changed, npz_changed, text_changed

LANGUAGE, NETWORKS = ROOT / "tests/language", ROOT / "tests/networks/samples"

MODELS = {
    "table.pgm": """type Soil = {clay, sand, "loam, wet"}
type Farm
data dose[N]: real
data soil[N]: Soil
data grew[N]: bool
data farm[N]: Farm
data pair[N, 2]: simplex from "table.csv"["p", "q"]
data rows[N, *]: 0..9 from "table.csv"["a", "b"]
data rain[Soil]: positive from "table.csv" by "soil"
var good[Farm]: bool ~ Bernoulli(0.5)
for i in 0..<N {
  grew[i] ~ Bernoulli(logit = dose[i] * good[farm[i]] + rain[soil[i]] * pair[i, 0] + sum(rows[i]))
}""",
    "values.pgm": """type Soil = {clay, sand}
data dose[N]: real
data soil[N]: Soil
data count: int
data pair[Soil, 2]: simplex
data rows[M, *]: 0..<N
data spread[2, 2]: covariance
x ~ MvNormal([count, len(rows)], spread)
for i in 0..<N { dose[i] ~ Normal(x[0] * pair[soil[i], 0], 1) }""",
    "cases.pgm": """var wet[2]: bool ~ Bernoulli(0.4)
soil ~ {clay: 0.5, sand: 0.5}
count ~ Binomial(3, if wet[0] and soil == clay then 1 else 0.5)
dose ~ Normal(count, 1)""",
    "fitted.pgm": """type Sky = {sun, rain}
param wet[Sky]: probability
param sky[Sky]: simplex
param gauge[1, bool]: real
param noise: positive
var today: Sky ~ Categorical(sky)
grass ~ Bernoulli(wet[today])
y ~ Normal(gauge[0, grass], noise)""",
    "level.pgm": """data dose[T]: real
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1], 1) }
dose ~ Normal(x, 1)
query filter(x)""",
}
TABLE = b"""Trial\ndose,soil,grew,farm,p,q,a,b,rain
1.5,sand,true,north,0.5,0.5,1,2,3\n2,"loam, wet",,south,1,0,3,,0.5\n3,clay,0,north,0.25,0.75,0,1,2
"""
BATCH = b"id,wet[0],soil,count,dose\na,true,clay,3,1.5\nb,,sand,,\nc,1,clay,0,-2\n"
CASES = b"yeast,warmth,rise\nfresh,<18,flat\nstale,,well risen\n,25+,flat\nfresh,18-25,?\n"
VALUES = {
    "dose": [1.5, 2, 0.25],
    "soil": ["sand", "clay", "sand"],
    "count": 3,
    "pair": [[0.5, 0.5], [0.25, 0.75]],
    "rows": [[1, 0], [2, 1]],
    "spread": [[2, 1], [1, 2]],
}
BY_LABEL = {"pair": {"sand": [1, 0], "clay": [0.5, 0.5]}, "rows": [[], [2, 1]]}
RECORDS = [{"dose": 1.5, "note": "a"}, {"dose": None}, {"dose": 3}]


@dataclass
class Target:
    seeds: list[tuple[str, bytes, str]]  # a file's ending, its contents, and a command on `{}`
    change: Callable = text_changed


def prepare(folder):
    """Fill the folder that the commands run in."""
    for source in ROOT / "examples", LANGUAGE / "good", LANGUAGE / "bad", NETWORKS:
        shutil.copytree(source, folder, dirs_exist_ok=True)
    for name, text in MODELS.items():
        (folder / name).write_text(text)
    (folder / "table.csv").write_bytes(TABLE)


def _models():
    texts = [path.read_bytes() for path in [*EXAMPLES, *sorted(LANGUAGE.glob("*/*.pgm"))]]
    texts += [block.encode() for page in PAGES for block in blocks(page, "pgm")]
    asked = [f"{text}\nquery {query} using {using}" for using, (text, query) in QUESTIONS.items()]
    texts += [text.encode() for text in asked] * 3
    return [(".pgm", text, "run {}") for text in texts]


def _networks(*patterns):
    paths = [path for pattern in patterns for path in sorted(NETWORKS.glob(pattern))]
    commands = ["run {}", "run {} --query map()", "convert {} out.pgm", "convert {} out.xmlbif"]
    return [(path.suffix, path.read_bytes(), command) for path in paths for command in commands]


def _tables(contents, *commands):
    forms = {
        ".csv": contents,
        ".txt": contents.replace(b",", b";").replace(b".", b",").replace(b"; ", b", "),
        ".tsv": contents.replace(b",", b"\t").replace(b"\t ", b", ").replace(b"\n", b"\r\n"),
    }
    return [(ending, form, command) for ending, form in forms.items() for command in commands]


def _documents(command, *values):
    return [(".json", json.dumps(value).encode(), command) for value in values]


def _archive():
    contents = io.BytesIO()
    np.savez(contents, **VALUES)
    return [(".npz", contents.getvalue(), "run values.pgm --data {}")]


_EVIDENCE = [b"2 0 1 1 2", b"1\n1 2 0\n", b"0"]
_PARAMETERS = json.loads((ROOT / "tests/learning/parameters-v1.json").read_text())
_GIVEN = {"wet": [True, None], "soil": "clay", "dose": 1.5}, {"wet[1]": 0, "count": 2}

TARGETS = {
    "pgm": Target(_models(), model_changed),
    "bif": Target(_networks("*.bif")),
    "xmlbif": Target(_networks("*.xml*")),
    "net": Target(_networks("*.net")),
    "xdsl": Target(_networks("*.xdsl")),
    "uai": Target(
        _networks("*.uai") + [(".evid", text, "run bakery.uai --evidence {}") for text in _EVIDENCE]
    ),
    "csv-data": Target(
        _tables(TABLE, "run table.pgm --data {}")
        + _tables(b"dose\n1.5\n\n2\nNA\n-3\n", "run level.pgm --data {}")
    ),
    "csv-batch": Target(_tables(BATCH, "run cases.pgm --batch {} --id id")),
    "csv-rows": Target(_tables(CASES, "fit bakery.bif --rows {}")),
    "json-data": Target(
        _documents("run values.pgm --data {}", VALUES, VALUES | BY_LABEL)
        + _documents("run level.pgm --data {}", RECORDS),
        json_changed,
    ),
    "json-evidence": Target(_documents("run cases.pgm --evidence {}", *_GIVEN), json_changed),
    "json-params": Target(_documents("run fitted.pgm --data {}", _PARAMETERS), json_changed),
    "npz": Target(_archive(), npz_changed),
}
