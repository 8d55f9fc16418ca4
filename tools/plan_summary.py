"""Writes what the compiler decides for some models on every profile, as JSON for compare_plans.py."""

import argparse
import hashlib
import json
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from litecl.autotune.tuner import stored_key
from litecl.compiler.layers import layers
from litecl.devtools.plans import plans_for
from litecl.options import Options
from litecl.target.profiles import PROFILES

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_TOKEN = re.compile(r'"[^"\n]*"|\.?\w+|\S')
_DEFINED = re.compile(r"#define (\w+)|(\w+)\([^(){};]*\)\s*\{")
# What OpenCL C itself names, besides the functions that a program calls without defining them.
_BUILT_IN = re.compile(
    r"(u?(char|short|int|long)|float|half)\d*|__\w+|(CLK|FLT|INT|LONG)_\w+|INFINITY|NAN|image\w+_t|size_t"
    r"|void|bool|const|if|else|for|while|break|continue|return|true|false|union|struct|enum|unroll"
)


def without_names(source):
    """Returns the tokens of OpenCL C, with a number in place of each name that the program chose."""
    source = _COMMENT.sub("", source)
    functions = {name for pair in _DEFINED.findall(source) for name in pair}
    tokens, depth = _TOKEN.findall(source), 0
    outer, inner = (defaultdict(lambda: len(outer)), defaultdict(lambda: len(inner)))
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        is_name = token.isidentifier() and not _BUILT_IN.fullmatch(token)
        if is_name and token in functions:
            yield f"function{outer[token]}"
        elif is_name and following != "(":
            yield f"variable{inner[token]}"
        else:
            yield token
        depth += {"{": 1, "}": -1}.get(token, 0)
        if token == "}" and not depth:
            inner.clear()


def _digest(words):
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def summary(case):
    model, profile, precision = case
    options = Options(precision=precision)
    plans, imported = plans_for(model, PROFILES[profile], options)
    facts = {
        "kernels": [[x.kernel, x.tiles] for plan in plans for launch in plan.launches for x in launch.steps],
        "launches": [
            [x.groups, x.group_size, x.local_memory, len(x.arguments)]
            for plan in plans
            for x in plan.launches
        ],
        "memory": [
            [plan.buffers, plan.arena_bytes, plan.storages, [x.offset for x in plan.slots]] for plan in plans
        ],
        "source": [_digest(without_names(plan.source)) for plan in plans],
    }
    if profile == "nvidia":  # it has every kind of layer
        keys = ([stored_key(x), *layers(x, PROFILES[profile], options)] for x in imported.graphs)
        facts["tuning keys"] = list(map(_digest, keys))
    return f"{model.name} on {profile} in {precision}", facts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    cases = [
        (x, profile, precision)
        for x in arguments.models
        for profile in PROFILES
        for precision in ("fp32", "fp16")
    ]
    with ProcessPoolExecutor() as pool:
        arguments.output.write_text(json.dumps(dict(pool.map(summary, cases))))


if __name__ == "__main__":
    main()
