"""Where the fuzzer imports these from."""

from folder.checking.running.guards import ASSERTION, COPIED_DIM, guard_reshapes

__all__ = ["ASSERTION", "COPIED_DIM", "guard_reshapes"]
