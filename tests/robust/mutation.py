"""Ways to damage a file. Most swap like for like, so that mutants get past the first check."""

import io
import json
import re
import zipfile

import numpy as np

TOKENS = re.compile(r'\d+\.\d+(?:[eE][-+]?\d+)?|\w+|"[^"\n]*"|\.\.<?|[=!<>]=|=>|//|\s+|.')
NUMBERS = "0 1 2 3 -1 0.0 0.5 1.5 7 61 1e-320 1e-17 1e18 1e308 1e999 4294967296 inf nan".split()  # noqa: SIM905
NUMBERS += ["9" * 19, "9" * 400, "9" * 5000]
SIGNS = "+ - * / // % ^ @ == != < >= and or in .. ..<".split()  # noqa: SIM905
JUNK = [*"()[]{}<>|;,:~=%#*&_`'\"\\\n\r\t\0é²٣\u2028\x1b", "", "[]", "{}", '""', "null", "NA"]
WRAPS = ["(-%s)", "[%s]", "%s[0]", "%s[:]", "[%s, %s]", "(%s / 0)", "(%s > 0)", "(not %s)"]
WRAPS += ["(if true then %s else 0)", "[%s for k in 0..<0]", "[%s for k in 0..2]", "{%s}"]
WRAPS += [
    f"{name}(%s)"
    for name in "exp log sqrt abs floor logit softmax norm len zeros ones eye diag transpose "  # noqa: SIM905
    "inverse missing sum prod any all min max Bernoulli Poisson Categorical Dirichlet".split()
]
VALUES = [None, True, 0, -1, 2, 0.5, 1e308, 2**53, 10**30, float("nan"), float("inf"), "", "NA"]
VALUES += ["1", "clay", "\ud800", [], {}, [[]], [None], [[1], 2], {"clay": 1}, {"0": 0.5}]
TYPES = ["?", "i1", "u8", ">i4", "f2", "g", "c16", "U3", "S3", "M8[D]", "m8[s]", "V8", "i4,f8", "O"]


def _kind(token):
    if token in SIGNS:
        return "sign"
    return "number" if token[0].isdigit() else "word" if token[0].isalpha() else token[0]


def _group(tokens, start):
    """The end of what starts here: a word with its arguments, or brackets and their contents."""
    depth = 0
    for end in range(start, len(tokens)):
        depth += (tokens[end] in "([{") - (tokens[end] in ")]}")
        if depth <= 0 and tokens[end + 1 : end + 2] not in (["("], ["["]):
            return end + 1
    return len(tokens)


def tokens_changed(text, rng, donor, wraps=()):
    tokens, spare = TOKENS.findall(text), TOKENS.findall(rng.choice([text, text, donor]))
    places = [k for k, token in enumerate(tokens) if not token.isspace()]
    if not places or not spare:
        return donor
    at = rng.choice(places)
    kind, choice = _kind(tokens[at]), rng.random()
    alike = [k for k, token in enumerate(spare) if _kind(token) == kind]
    end, start = _group(tokens, at), rng.choice(alike or range(len(spare)))
    if choice < 0.4 and kind in ("number", "sign"):
        tokens[at] = rng.choice(NUMBERS if kind == "number" else SIGNS)
    elif choice < 0.6:
        tokens[at] = spare[start]
    elif choice < 0.75:
        tokens[at:end] = spare[start : _group(spare, start)]
    elif choice < 0.9 and wraps:
        tokens[at:end] = [rng.choice(wraps).replace("%s", "".join(tokens[at:end]))]
    elif choice < 0.93:
        tokens[at:end] = tokens[at:end] * rng.choice([0, 0, 2, 200])
    else:
        tokens[at : at + rng.randint(0, 1)] = [rng.choice(JUNK + NUMBERS)]
    return "".join(tokens)


def lines_changed(text, rng, donor):
    lines, at = text.split("\n"), rng.randint(0, text.count("\n"))
    spare = rng.choice([text, donor]).split("\n")
    lines[at : at + rng.choice([0, 1, 1, 3])] = rng.sample(spare, rng.randint(0, 1))
    return "\n".join(lines)


def bytes_changed(contents, rng):
    at = rng.randrange(len(contents) + 1)
    rest = contents[at + rng.choice([0, 1, 1, 1, 4, len(contents)]) :]
    return contents[:at] + rng.choice([b"", b"\0", b"\xff" * 4, rng.randbytes(1)]) + rest


def text_changed(contents, rng, donor, wraps=()):
    text, donor = contents.decode(), donor.decode()
    for _ in range(rng.choice([1, 1, 1, 2, 2, 4])):
        whole_lines = rng.random() < 0.2
        text = (
            lines_changed(text, rng, donor)
            if whole_lines
            else tokens_changed(text, rng, donor, wraps)
        )
    return text.encode()


def model_changed(contents, rng, donor):
    contents, donor = (re.sub(rb"#.*", b"", each) for each in (contents, donor))
    return text_changed(contents, rng, donor, WRAPS)


def _value_changed(value, rng):
    if isinstance(value, list | dict) and value and rng.random() < 0.8:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = _value_changed(value[key], rng)
        return value
    return rng.choice([[value], [value, value], {"sand": value}, *rng.sample(VALUES, 9)])


def json_changed(contents, rng, donor):
    if rng.random() < 0.3:
        return text_changed(contents, rng, donor)
    for _ in range(rng.randint(1, 2)):
        contents = json.dumps(_value_changed(json.loads(contents), rng)).encode()
    return contents


def _array_changed(array, rng):
    if rng.random() < 0.5:
        return rng.choice([array.T, array[None], array.ravel()[:0], np.resize(array, ())])
    kind = rng.choice(TYPES)
    if array.dtype.kind == "U":
        return array.astype(kind) if kind[0] in "OSU" else np.ones(array.shape, kind)
    with np.errstate(all="ignore"):
        return (array * rng.choice([1, 1, -1, 1e300, np.nan])).astype(kind)


def npz_changed(contents, rng, donor):
    """One member has another type or shape, or a damaged header, in an archive that is sound."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(packed, "w") as new:
        chosen = rng.choice(old.namelist())
        for name in old.namelist():
            member = old.read(name)
            if name == chosen and rng.random() < 0.7:
                saved = io.BytesIO()
                np.save(saved, _array_changed(np.load(io.BytesIO(member)), rng))
                member = saved.getvalue()
            elif name == chosen:
                header, _, cells = member[10:].partition(b"\n")
                header = text_changed(header, rng, header) + b"\n"
                member = member[:8] + (len(header) % 65536).to_bytes(2, "little") + header + cells
            new.writestr(zipfile.ZipInfo(name), member, rng.choice([0, zipfile.ZIP_DEFLATED]))
    return bytes_changed(packed.getvalue(), rng) if rng.random() < 0.2 else packed.getvalue()
