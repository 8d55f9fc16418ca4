"""Tools that the tests share. No test lives here."""

from litecl.runtime import plan_cache

# Tests change the compiler in ways that the key of a stored plan cannot see. So no plan is stored or
# looked up in a process that uses these tools, except under the `stored_plans` fixture.
STORED = plan_cache.stored
plan_cache.stored = lambda compile_graph, _, *arguments: compile_graph(*arguments)
