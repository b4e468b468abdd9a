"""The `cdynamo` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import cdynamo
from cdynamo._command import cache, doctor, programs


def _add_program(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("program", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, and its own arguments")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cdynamo", description="A fast compiler for PyTorch programs.")
    parser.add_argument("--version", action="version", version=f"cdynamo {cdynamo.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_program(commands.add_parser("run", help="run a script with cdynamo in the place of torch.compile"))
    explain = commands.add_parser("explain", help="do the same, and report on graphs, breaks and kernels")
    explain.add_argument(
        "-o", "--output", "--html", type=Path, default=Path("cdynamo-report.html"), help="where the page goes"
    )
    _add_program(explain)
    listing = commands.add_parser("cache", help="list or clear the disk cache")
    listing.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    commands.add_parser("doctor", help="show versions, vector width, threads and CUDA's status, and try a compilation")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    if args.command == "doctor":
        return doctor.examine()
    if args.command == "cache":
        return cache.clear() if args.action == "clear" else cache.show()
    if not args.is_module and not Path(args.program[0]).exists():
        parser.error(f"there is no script {args.program[0]}")
    if args.command == "run":
        return programs.run(args.program, args.is_module)
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"a report cannot be written to {args.output}")
    return programs.explain(args.program, args.is_module, args.output.resolve())
