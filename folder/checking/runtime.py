"""Where the fuzzer imports these from."""

from folder.checking.running.runtime import Failure

__all__ = ["Failure"]
