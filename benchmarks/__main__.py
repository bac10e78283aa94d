import argparse
import importlib
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m benchmarks")
benchmarks = parser.add_subparsers(dest="benchmark", required=True)
for name in ("peers", "coverage", "search", "features"):
    cases = benchmarks.add_parser(name)
    cases.add_argument("only", nargs="*", help="names of the cases to run; by default all")
    cases.add_argument("--seeds", type=int, help="how many seeds to use")
generated = benchmarks.add_parser("generated")
generated.add_argument("--first", type=int, default=0, help="the first seed")
generated.add_argument("--count", type=int, default=1000, help="how many seeds to use")
generated.add_argument("--workers", type=int, default=2)
generated.add_argument(
    "--write", type=Path, help="only write the first seed's files to this folder"
)
generated.add_argument("--max-seconds", type=float, help="a clock on each run, for a quick look")
generated.add_argument("--invariances", action="store_true", help="check larger models instead")
arguments = parser.parse_args()
module = importlib.import_module(f"benchmarks.{arguments.benchmark}")
if arguments.benchmark != "generated":
    module.main(arguments.only, **({"seeds": arguments.seeds} if arguments.seeds else {}))
elif arguments.write:
    module.write(arguments.first, arguments.write)
else:
    seeds = range(arguments.first, arguments.first + arguments.count)
    if arguments.invariances:
        module.check_invariances(seeds, arguments.workers)
    else:
        module.main(seeds, arguments.workers, arguments.max_seconds)
