"""Prints the arena that each planning strategy needs for some models, beside the lower bound."""

import argparse
from pathlib import Path

from litecl.compiler.memory.lifetimes import lower_bound
from litecl.compiler.memory.planner import strategies
from litecl.devtools.plans import plans_for
from litecl.options import parse_options


def sizes(model, emulate):
    options = parse_options({"storage": "smallest", "emulate": emulate})
    lifetimes = plans_for(model, options.emulate, options).plans[0].lifetimes
    planners = strategies(options.emulate.base_alignment, options.emulate.max_allocation)
    return {
        "lower bound": lower_bound(lifetimes),
        **{name: plan(lifetimes).total for name, plan in planners.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--emulate", default="nvidia")
    arguments = parser.parse_args()
    columns = {model.stem: sizes(model, arguments.emulate) for model in arguments.models}
    print(f"| MiB | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(f'{column[name] / 2**20:.3f}' for column in columns.values())} |")


if __name__ == "__main__":
    main()
