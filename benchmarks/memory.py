"""Prints the arena that each planning strategy needs for some models, beside the lower bound."""

import argparse
from pathlib import Path

import litecl
from litecl.cli import models
from litecl.compiler import compile_graph
from litecl.memory.lifetimes import lower_bound
from litecl.memory.planner import strategies


def sizes(model, emulate):
    delegate = litecl.load_delegate(storage="smallest", emulate=emulate, fallback="error")
    engine, plans = delegate._delegate.engine, []
    engine.acquire = lambda graph: plans.append(compile_graph(graph, engine.target, engine.options))
    models.delegated(model, delegate).allocate_tensors()
    lifetimes = plans[0].lifetimes
    planners = strategies(engine.target.base_alignment, engine.target.max_allocation)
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
