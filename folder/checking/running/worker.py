"""Opens ONNX Runtime sessions. As a script, it serves runs of one model at a time over its pipes.

It imports nothing of folder's, so that the process starts quickly.
"""

import os
import pickle
import sys
from typing import Any


def open_session(model: str | bytes, threads: int = 0) -> Any:
    """A CPU session that runs the graph as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it slows a busy machine
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def _serve() -> None:
    """Answer each request, a model's path or a feed, with outputs or with an error's text."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what the runtime prints must not enter a reply
    session: Any = None
    while True:
        request = pickle.load(sys.stdin.buffer)
        reply: dict[str, Any] | str = {}
        try:
            if isinstance(request, str):
                session = None  # free one model before loading the next
                session = open_session(request)
            else:
                names = [output.name for output in session.get_outputs()]
                reply = dict(zip(names, session.run(names, request), strict=True))
        except Exception as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
