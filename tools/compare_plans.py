"""Compares two commits' plans for some models on every profile, and exits with 1 if any differ.

It compares the kernels chosen, the launches, the memory, the keys of tuning results, and the source up to
the names of identifiers. Each commit is built apart and runs its own plan_summary.py.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]


def _git(*arguments):
    return subprocess.run(["git", "-C", _ROOT, *arguments], stdout=subprocess.PIPE, check=True).stdout


def summary_of(revision, models):
    """Returns a commit's summary, which is kept in `build` for the next comparison."""
    commit = _git("rev-parse", f"{revision}^{{commit}}").decode().strip()
    files = [(str(model), model.stat().st_mtime_ns) for model in models]
    kept = _ROOT / "build" / "plans" / f"{commit}-{hashlib.sha256(repr(files).encode()).hexdigest()[:8]}.json"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["tar", "-xC", folder], input=_git("archive", commit), check=True)
            site = f"{folder}/site"
            subprocess.run(
                [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, folder], check=True
            )
            # Without -S, an editable install of litecl would come before the commit's.
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([site, *sys.path[1:]])}
            script = [sys.executable, "-S", f"{folder}/tools/plan_summary.py", kept, *models]
            subprocess.run(script, env=environment, check=True)
    return json.loads(kept.read_text())


def differences(old, new):
    for case in sorted(old.keys() | new.keys()):
        ours, theirs = old.get(case, {}), new.get(case, {})
        if changed := [aspect for aspect in ours | theirs if ours.get(aspect) != theirs.get(aspect)]:
            yield f"{case}: {', '.join(changed)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("models", type=Path, nargs="+", help=".tflite files")
    arguments = parser.parse_args()
    models = [model.resolve() for model in arguments.models]
    old, new = (summary_of(revision, models) for revision in (arguments.old, arguments.new))
    found = list(differences(old, new))
    print(*found, f"{len(found)} of {len(old.keys() | new.keys())} cases differ", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
