"""Restore a DICOM series with a model in TensorFlow Serving, over its REST API.

    python examples/serving_client.py series/ restored/ http://localhost:8501/v1/models/sparse-view

It needs no TensorFlow. Only pixels are sent; the headers stay on this machine.
"""

import argparse
import json
import sys
import urllib.error
import urllib.request

import numpy as np

import wavecnn
from wavecnn.core.fov_mask import mark_fov_padding
from wavecnn.inference.images import blend_result

TIMEOUT_SECONDS = 300


def request_prediction(url, pixels):
    """Return the served model's result for one `(H, W)` image."""
    body = json.dumps({"inputs": {"image": pixels[None, :, :, None].tolist()}}).encode()
    request = urllib.request.Request(f"{url}:predict", body, {"Content-Type": "application/json"})
    # Ignore proxies from the environment, which must not receive patient images.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            # With one output, the server omits its name.
            return np.array(json.load(response)["outputs"], np.float32).reshape(pixels.shape)
    except urllib.error.HTTPError as error:
        raise wavecnn.InputError(f"the server returned {error.code}: {error.read()!r}") from error
    except OSError as error:
        raise wavecnn.InputError(f"no response from {url}: {error}") from error


def restore_remotely(source, output, url):
    """Write the restoration of the series `source` to `output`, and return the slice count."""
    series = wavecnn.io.read(source)
    series = mark_fov_padding(series) if series.units == "hu" else series

    def restore_slice(image):
        """As in `wavecnn restore`, the model sees padding as air, and the output preserves it."""
        pixels = image.fill_padding_if_hu(series.units)
        return blend_result(image, pixels, request_prediction(url, pixels))

    derivation = f"restored by the served model {url.rpartition('/models/')[2]}"
    result = series.replace(stream=lambda: map(restore_slice, series), derivation=derivation)
    wavecnn.io.write(result, output)
    return len(series)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series")
    parser.add_argument("output")
    parser.add_argument("url", help="http://HOST:PORT/v1/models/NAME")
    args = parser.parse_args()
    try:
        slice_count = restore_remotely(args.series, args.output, args.url)
    except (wavecnn.InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {slice_count} slice(s) to {args.output}")
