"""The command line of a reproduction."""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import jaxhpo as hp


def parser(
    paper: str, description: str | None, methods: Collection[str]
) -> argparse.ArgumentParser:
    """Return a parser with the options that all three scripts take."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument(
        "--preset",
        choices=["full", "reduced", "tiny"],
        default="full",
        help="the paper's scale (the default), one for small machines, or a check on made-up data",
    )
    pick(made, "--methods", methods, "the rows of the comparison")
    made.add_argument(
        "--seeds", nargs="+", type=at_least(0), metavar="N", help="by default, those of the preset"
    )
    made.add_argument("--data-dir", type=Path, help="by default, $JAXHPO_DATA")
    made.add_argument(
        "--out",
        type=Path,
        default=Path("runs", "papers"),
        help=f"results go to OUT/{paper}/PRESET, and what is finished there is not run again",
    )
    made.add_argument(
        "--no-refit", dest="refit", action="store_false", help="leave out the test scores for now"
    )
    made.add_argument(
        "--report", action="store_true", help="train nothing; write up what is finished"
    )
    return made


def pick(parser: argparse.ArgumentParser, flag: str, choices: Collection[str], what: str) -> None:
    """Add an option that selects some of `choices`, and by default all."""
    parser.add_argument(
        flag,
        nargs="+",
        choices=list(choices),
        default=list(choices),
        metavar="NAME",
        help=f"{what}: {', '.join(choices)}",
    )


def at_least(least: int) -> Callable[[str], int]:
    """Return an argument type for whole numbers from `least` up."""

    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return number


def run(main: Callable[[Sequence[str]], None]) -> None:
    """Call a script's `main`, and end with a plain message on a user's mistake or on Ctrl-C."""
    try:
        main(sys.argv[1:])
    except hp.JaxhpoError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interruption:
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        sys.exit(getattr(interruption, "code", 130))
