"""The command's arguments, spelled as kubectl spells them."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from ._failures import UsageError

_EXAMPLES = """examples:
  resilient-watch pods -n web -l app=shop
  resilient-watch deploy/shop --diff
  resilient-watch guitars.example.com -A -o json
  resilient-watch events -A --checkpoint events.db
  resilient-watch --demo"""


class Arguments(argparse.Namespace):
    resource: str
    name: str | None
    namespace: str | None
    all_namespaces: bool
    selector: str | None
    field_selector: str | None
    context: str | None
    kubeconfig: str | None
    output: str
    diff: bool
    checkpoint: str | None
    demo: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


def parse(argv: Sequence[str]) -> Arguments:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv, Arguments())
    if arguments.demo:
        if len(argv) > 1:
            parser.error("--demo brings its own cluster, and takes no other argument")
        return arguments
    if not arguments.resource:
        parser.error("name a resource, such as pods, or try --demo")
    if arguments.resource == "get":
        parser.error("leave out 'get', and start with the resource")
    arguments.resource, slash, name = arguments.resource.partition("/")
    if "," in arguments.resource:
        parser.error("name one type of resource, not a list")
    if slash:
        if arguments.name or not arguments.resource or not name or "/" in name:
            parser.error("name one object, as TYPE/NAME or as TYPE NAME")
        arguments.name = name
    if arguments.checkpoint == "":
        parser.error("--checkpoint needs the name of a file")
    if arguments.diff and arguments.output == "json":
        parser.error("--diff and -o json do not combine: JSON holds each object whole")
    return arguments


def _parser() -> _Parser:
    parser = _Parser(
        prog="resilient-watch",
        usage="%(prog)s TYPE[/NAME] [options]\n       %(prog)s --demo",
        description="Like `kubectl get --watch`, but it reconnects and misses no deletion.",
        epilog=_EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 32),
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("resource", nargs="?", metavar="TYPE", help="pods, po, Deployment, guitars.example.com")
    add("name", nargs="?", metavar="NAME", help="one object, which need not exist yet")
    add("-n", "--namespace", metavar="NAME", help="default: that of the context")
    add("-A", "--all-namespaces", action="store_true", help="watch every namespace")
    add("-l", "--selector", metavar="LABELS", help="such as 'app=shop,tier in (web,db)'")
    add("--field-selector", metavar="FIELDS", help="such as status.phase=Running")
    add("--context", metavar="NAME", help="default: the current context")
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    add(
        "-o",
        "--output",
        choices=("table", "json"),
        default="table",
        metavar="FORMAT",
        help="table (default), or json: one event a line",
    )
    add("--diff", action="store_true", help="show the fields that each change touched")
    add("--checkpoint", metavar="FILE", help="go on where the last run with this file ended")
    add("--demo", action="store_true", help="compare with the stock Watch; needs no cluster")
    add("-w", "--watch", action="store_true", help=argparse.SUPPRESS)  # Ignored; kubectl has it.
    return parser
