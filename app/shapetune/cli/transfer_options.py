"""The options of `shapetune export` and `import`. Every command loads this, so it imports next to nothing."""

import argparse


def add_to(export: argparse.ArgumentParser, importing: argparse.ArgumentParser) -> None:
    export.add_argument("file", metavar="FILE", help="a new file; with --set, .json for T4 or .csv")
    export.add_argument("--set", metavar="NAME", help="write this set's winners, and not the whole store")
    export.add_argument("--key", help="write this key's measurements instead, such as M=512,N=256")
    export.add_argument("--format", choices=["t4", "csv"], help="default: by the file's suffix")
    export.add_argument("--device", help="cpu, cuda or a device id (default: the GPU, else the CPU)")
    export.add_argument("--version", help="default: the set's current one")

    subject = importing.add_mutually_exclusive_group(required=True)
    subject.add_argument("file", nargs="?", metavar="FILE", help="its contents tell its kind; JSON may be gzipped")
    subject.add_argument("--list", action="store_true", help="show the results that have been imported")
    subject.add_argument("--delete", metavar="ID", help="delete one import of results")
    importing.add_argument("--set", metavar="NAME", help="the set that it is, or is for (default: its kernel's name)")
    importing.add_argument("--kernel", metavar="FILE", help="for T1: the kernel's code, in place of its KernelFile")
    importing.add_argument("--to", metavar="FILE", help="for T1: write the set to a .json file, and register nothing")
    importing.add_argument("--tokens", action="store_true", help="for your own store: keep its tokens and queued jobs")
    for command in (export, importing):
        command.add_argument("--json", action="store_true", help="print the result as JSON")
