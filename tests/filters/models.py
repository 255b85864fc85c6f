"""Sequence models in many spellings, with seeded data."""

import numpy as np

MOVE = "data move[3, 3]: real = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]]\n"
START = "data y[T]: real\nvar x[T]: 0..<3\nx[0] ~ Categorical([0.5, 0.3, 0.2])\n"
HEAD = START + MOVE
STEP = "for t in 1..<T { x[t] ~ Categorical(move[x[t-1]]) }\n"
SEEN = "y ~ Normal(x, 0.8)\n"
HMM = HEAD + STEP + SEEN

# The model of T steps is the first T steps of any longer one, so these can stream.
ENDLESS = {
    "plain": HMM,
    "counted from t + 1": HEAD + "for t in 0..<T-1 { x[t+1] ~ Categorical(move[x[t]]) }\n" + SEEN,
    "branches on t": f"""{MOVE}data y[T]: real
        var x[T]: 0..<3
        for t in 0..<T {{
          if t == 0 {{ x[t] ~ DiscreteUniform(0..2) }} else {{ x[t] ~ Categorical(move[x[t-1]]) }}
        }}
        {SEEN}""",
    "an untaken branch reads before the start": f"""{MOVE}data y[T]: real
        var x[T]: 0..<3
        for t in 0..<T {{ x[t] ~ Categorical(if t == 0 then move[0] else move[x[t-1]]) }}
        {SEEN}""",
    "a window of lags": """data y[T]: real
        var x[T]: bool
        for t in 0..<T {
          x[t] ~ Bernoulli(logit = sum([x[t-k] / k for k in 1..3 if t - k >= 0]) - 1)
        }
        y ~ Normal(x, 0.8)""",
    "static variables": HEAD
    + """old ~ Bernoulli(0.3)
        var level[3]: 0..2 ~ DiscreteUniform(0..2)
        for t in 1..<T { x[t] ~ Categorical(move[if old then x[t-1] else 0]) }
        for t in 0..<T { y[t] ~ Normal(level[x[t]], 0.8) }""",
    "inputs and time": HEAD
    + """data u[T]: real
        data act[T]: 0..<3
        for t in 1..<T { x[t] ~ Categorical(logits = move[(x[t-1] + act[t-1]) % 3] * u[t]) }
        for t in 0..<T { y[t] ~ Normal(x[t] + cos(t), 0.8) }
        factor if x[0] == act[0] then 2 else 1""",
    "an input with gaps": HEAD
    + STEP
    + """data patchy[T]: real
        for t in 0..<T { y[t] ~ Normal(if missing(patchy[t]) then 0 else patchy[t] + x[t], 1) }""",
    "locals and definitions": START
    + """for t in 1..<T {
          slip ~ Bernoulli(0.2)
          x[t] = (x[t-1] + slip) % 3
        }
        for t in 0..<T {
          centre = 0.5 * x[t] + 0.1 * t
          y[t] ~ Normal(centre, 0.8)
        }""",
    "a reset flag": HEAD
    + """data reset[T]: bool
        for t in 1..<T {
          if reset[t] { x[t] ~ Categorical(move[2]) } else { x[t] ~ Categorical(move[x[t-1]]) }
        }
        """
    + SEEN,
    "a finite autoregression with gaps": HEAD
    + STEP
    + SEEN
    + """data sign[T]: bool
        sign[0] ~ Bernoulli(0.4)
        for t in 1..<T { sign[t] ~ Bernoulli(0.1 + 0.2 * x[t] + 0.3 * sign[t-1]) }""",
    "a real autoregression": """data z[T]: real
        var x[T]: bool
        x[0] ~ Bernoulli(0.5)
        z[0] ~ Normal(0, 1)
        for t in 1..<T {
          x[t] ~ Bernoulli(0.2 + 0.6 * x[t-1])
          z[t] ~ Normal(z[t-1] * (x[t] - 0.5), 1)
        }""",
    "coupled through a sum": """data y[T]: real
        var x[T, 4]: bool
        x[0] ~ Bernoulli(0.3)
        for t in 1..<T, c in 0..<4 { x[t, c] ~ Bernoulli(logit = sum(x[t-1]) + x[t-1, c] - 2) }
        for t in 0..<T { y[t] ~ Normal(sum([x[t, c] / (c + 1) for c in 0..<4]), 0.8) }""",
    "chains that meet only in what is seen": """data y[T]: real
        var x[T, 3]: bool
        x[0] ~ Bernoulli(0.3)
        for t in 1..<T { x[t] ~ Bernoulli(0.1 + 0.7 * x[t-1]) }
        for t in 0..<T { y[t] ~ Normal(sum([x[t, c] / (c + 1) for c in 0..<3]), 0.8) }""",
    "a field with no direction": """data y[T]: real
        var x[T]: 0..<3
        for t in 0..<T-1 { energy abs(x[t+1] - x[t]) }
        for t in 0..<T if t % 2 == 1 { require x[t] != 1 }
        y ~ Normal(x, 0.8)""",
    "vectors of observations": HEAD
    + STEP
    + SEEN
    + """data pair[T, 2]: real
        for t in 0..<T { pair[t] ~ MvNormal([x[t], 1], [[1, 0.3], [0.3, 2]]) }""",
    "independent columns": """data pair[T, 2]: real
        var x[T, 2]: bool
        x[0] ~ Bernoulli(0.3)
        for t in 1..<T { x[t] ~ Bernoulli(0.1 + 0.7 * x[t-1]) }
        pair ~ Normal(x, 1)""",
}

# These have an end, or rows in no regular order.
BOUNDED = {
    "a statement on the end": HMM + "require x[T-1] == 2",
    "a ring": HMM + "factor if x[0] == x[T-1] then 3 else 1",
    "a longer axis": HMM.replace("x[T]", "x[T + 3]").replace("1..<T", "1..<T+3").replace(SEEN, "")
    + """for t in 0..<T { y[t] ~ Normal(x[t], 0.8) }
        var soon[3]: bool
        for h in 0..<3 { soon[h] ~ Bernoulli(0.1 + 0.4 * x[T + h]) }""",
    "observations at listed times": HEAD
    + STEP
    + """data when[5]: int = [4, 1, 1, 0, 4]
        data extra[5]: real = [0.1, 2, 1.5, null, 0.3]
        for i in 0..<5 { extra[i] ~ Normal(x[when[i]], 1) }
        """
    + SEEN,
    "locals under a guard": HMM
    + """data reset[T]: bool
        for t in 1..<T if not reset[t] {
          same = x[t] == x[t-1]
          factor if same then 2 else 1
        }""",
    "a clipped lag": HMM + "for t in 0..<T { factor 1 + (x[t] == x[max(t - 2, 0)]) }",
    "a clipped window": HMM + "for t in 0..<T { energy sum([x[k] for k in max(0, t-1)..t]) % 2 }",
    "slices": HEAD + "x[1:T] ~ Categorical(move[x[0:T-1]])\n" + SEEN,
    "a summary of the end": HMM + "last = x[T-1] > 0\nfactor 1 + last",
    "padded sequences": f"""{MOVE}data grid[S, T]: real
        data length[S]: int = [6, 2, 4]
        var x[S, T]: 0..<3
        for s in 0..<S {{
          x[s, 0] ~ Categorical(move[s])
          for t in 1..<length[s] {{ x[s, t] ~ Categorical(move[x[s, t-1]]) }}
          for t in length[s]..<T {{ x[s, t] = 0 }}
          for t in 0..<T if t < length[s] {{ grid[s, t] ~ Normal(x[s, t], 1) }}
        }}""",
    "a class for each sequence": f"""{MOVE}data grid[S, T]: real
        var x[S, T]: 0..<3
        var kind[S]: bool ~ Bernoulli(0.4)
        x[:, 0] ~ DiscreteUniform(0..2)
        for s in 0..<S, t in 1..<T {{ x[s, t] ~ Categorical(move[x[s, t-1] * kind[s]]) }}
        grid ~ Normal(x, 1)""",
    "ragged data": f"""{MOVE}data words[S, *]: real = [[0.1, 2, 1], [1], [2, 0]]
        var x[S, 3]: 0..<3
        for s in 0..<S {{
          x[s, 0] ~ DiscreteUniform(0..2)
          for t in 1..<3 {{ x[s, t] ~ Categorical(move[x[s, t-1]]) }}
          for t in 0..<len(words[s]) {{ words[s, t] ~ Normal(x[s, t], 1) }}
        }}""",
    "sequences end to end": f"""{MOVE}data y[T]: real
        data first[3]: int = [0, 2, 6]
        var x[T]: 0..<3
        for s in 0..<2 {{
          x[first[s]] ~ DiscreteUniform(0..2)
          for t in first[s]+1..<first[s+1] {{ x[t] ~ Categorical(move[x[t-1]]) }}
        }}
        {SEEN}""",
}


def data_for(text, steps=6):
    """The first steps of one long run of whatever the text declares and gives no default."""
    random = np.random.default_rng(3)
    gaps = np.arange(40) % 4 == 2
    every = {
        "y": np.where(gaps, np.nan, random.normal(1, 1, 40)),
        "z": random.normal(size=40),
        "u": random.normal(size=40),
        "patchy": np.where(np.roll(gaps, 1), np.nan, random.normal(size=40)),
        "act": random.integers(3, size=40),
        "reset": np.arange(40) % 3 == 0,
        "sign": [None if t % 3 == 1 else t % 5 < 2 for t in range(40)],
        "pair": random.normal(size=(40, 2)),
    }
    found = {name: values[:steps] for name, values in every.items() if f"data {name}[" in text}
    return found | ({"grid": random.normal(1, 1, (3, steps))} if "data grid[" in text else {})


def ring(machines):
    """Machines that strain their neighbours, each with a gauge."""
    return f"""C = {machines}
        data gauge[T, C]: real
        var x[T, C]: bool
        x[0] ~ Bernoulli(0.2)
        for t in 1..<T, c in 0..<C {{
          x[t, c] ~ Bernoulli(logit = 3 * x[t-1, c] + x[t-1, (c + 1) % C] - 2.5)
        }}
        gauge ~ Normal(1.5 * x, 1)"""
