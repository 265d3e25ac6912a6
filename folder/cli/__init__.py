"""The command line."""

import argparse

import folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="folder")
    parser.add_argument("command", choices=["optimize"])
    parser.add_argument("src")
    parser.add_argument("dst")
    parser.add_argument("--exact", action="store_true")
    args = parser.parse_args()
    print(folder.optimize_file(args.src, args.dst, exact=args.exact))
    return 0
