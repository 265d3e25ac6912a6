"""Where the fuzzer imports these from."""

from folder.checking.running.worker import open_session

__all__ = ["open_session"]
