"""Implements `litecl compile`, which fills the cache ahead of time."""

from __future__ import annotations

from litecl.cache import store
from litecl.cli.arguments import Files, Model, Shapes
from litecl.cli.listings import input_facts, input_lines
from litecl.cli.output import Outcome
from litecl.devtools.blame import blamed
from litecl.devtools.inputs import calls_for
from litecl.devtools.session import GivenOptions, Session, require_model
from litecl.devtools.text import counted
from litecl.errors import LiteclError
from litecl.options import parse_options


def compile(given: GivenOptions, model: Model, files: Files = None, shapes: Shapes = None) -> Outcome:
    """Fill the cache for a model, so that a later start compiles nothing."""
    require_model(model)
    folder = parse_options(given).cache_dir
    if not folder:
        raise LiteclError("the cache is off, so there is nothing to fill")
    calls = calls_for(model, files, shapes)
    with store.failed_writes() as failures:
        session = Session(model, given)
        with blamed(model, calls):
            session.build(calls)
    if failures:  # the delegate carries on without its cache, but filling it is all that this command does
        raise LiteclError(f"cannot write to the cache: {failures[0]}")

    built, unreached = len(session.prepared), len(session.unreached)
    text = [*session.text(), *input_lines(calls), f"Compiled {counted(built, 'partition')} into {folder}"]
    if unreached:
        text.append(f"Not compiled: {counted(unreached, 'partition')} that these inputs do not reach")
    facts = {"inputs": input_facts(calls), "cache_dir": folder, "compiled": built, "unreached": unreached}
    return Outcome({**session.facts(), **facts}, text)
