"""A script that decodes JPEG frames with GDCM. It imports nothing from wavecnn.

Standard input carries pickled `(transfer syntax, encapsulated frame, pixel options)` requests.
Standard output carries, for each, a pickled array or error message.
"""

import os
import pickle
import signal
import sys
from typing import Any


def serve_requests() -> None:
    """Answer requests until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Output of the native libraries must not corrupt the responses.
    # GDCM mistakes any importable `dl` for Python 2's module.
    sys.modules["dl"] = None  # type: ignore[assignment]
    from pydicom.pixels import get_decoder

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        syntax, frame, options = pickle.load(sys.stdin.buffer)
        response: Any
        try:
            response = get_decoder(syntax).as_array(frame, decoding_plugin="gdcm", **options)[0]
        except Exception as error:  # The parent process reports it with the file's name.
            response = str(error)
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests()
