"""The example client, against a mock of the REST API and against the real server."""

import contextlib
import http.server
import json
import runpy
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import wavecnn

CLIENT_PATH = Path(__file__).parents[2] / "examples" / "serving_client.py"
restore_remotely = runpy.run_path(CLIENT_PATH)["restore_remotely"]


@pytest.fixture(scope="module")
def model(randomize_weights):
    return randomize_weights(wavecnn.models.plain_cnn(width=4, depth=3), 0.2)


@pytest.fixture(scope="module")
def export_path(model, tmp_path_factory):
    return wavecnn.export_model(model, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def mock_server(export_path):
    """Serve the predict call in the columnar format of TensorFlow Serving's documentation."""
    import tensorflow as tf

    loaded = tf.saved_model.load(export_path)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, response = 404, {"error": "Servable not found"}
            if self.path == "/v1/models/ct:predict":
                serve = loaded.signatures[request.get("signature_name", "serving_default")]
                inputs = {
                    name: tf.constant(value, tf.float32)
                    for name, value in request["inputs"].items()
                }
                (output,) = serve(**inputs).values()
                status, response = 200, {"outputs": output.numpy().tolist()}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/models"
        server.shutdown()


@pytest.fixture
def real_server(export_path):
    if not shutil.which("tensorflow_model_server"):
        pytest.skip("tensorflow_model_server is not on the PATH")
    with (
        socket.create_server(("127.0.0.1", 0)) as rest_socket,
        socket.create_server(("127.0.0.1", 0)) as grpc_socket,
    ):
        rest_port, grpc_port = rest_socket.getsockname()[1], grpc_socket.getsockname()[1]
    options = [
        f"--rest_api_port={rest_port}",
        f"--port={grpc_port}",
        f"--model_base_path={export_path.parent}",
    ]
    with subprocess.Popen(["tensorflow_model_server", "--model_name=ct", *options]) as process:
        for _ in range(240):  # The server listens after the warm-up request has run.
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", rest_port)):
                break
            time.sleep(0.25)
        yield f"http://127.0.0.1:{rest_port}/v1/models"
        process.kill()


@pytest.mark.parametrize("server", ["mock_server", "real_server"])
def test_served_and_local_results_match(server, model, request, write_ct, phantoms, tmp_path):
    hu = phantoms(2, 48)
    hu[:, :6] = -2000  # padding
    source = write_ct(tmp_path / "in", hu)
    assert restore_remotely(source, tmp_path / "out", f"{request.getfixturevalue(server)}/ct") == 2
    wavecnn.restore_files(source, tmp_path / "local", model)
    served, local = (wavecnn.io.read(tmp_path / name) for name in ("out", "local"))
    assert served.modality == "CT"
    assert np.abs(served.pixels - local.pixels).max() <= 1
    assert np.abs(served.pixels - hu).max() > 5
    assert (served.pixels[:, :6] == -2000).all()


def test_server_error_is_reported_and_nothing_is_written(mock_server, dicom_directory, tmp_path):
    with pytest.raises(wavecnn.InputError, match=r"404.*Servable not found"):
        restore_remotely(dicom_directory / "0", tmp_path / "out", f"{mock_server}/other")
    assert not list(tmp_path.iterdir())
