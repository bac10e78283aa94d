import argparse
import importlib

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("benchmark", choices=["peers", "coverage", "search", "features"])
parser.add_argument("only", nargs="*", help="names of the cases to run; by default all")
parser.add_argument("--seeds", type=int, help="how many seeds to use")
arguments = parser.parse_args()
module = importlib.import_module(f"benchmarks.{arguments.benchmark}")
module.main(arguments.only, **({"seeds": arguments.seeds} if arguments.seeds else {}))
