"""The options of `shapetune export` and `import`. Every command loads this, so it imports next to nothing."""

import argparse


def add_to(export: argparse.ArgumentParser, importing: argparse.ArgumentParser) -> None:
    export.add_argument("file", metavar="FILE")
    importing.add_argument("file", metavar="FILE")
