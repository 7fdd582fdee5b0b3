"""Classification of storage failures, which the real gcsfs gets from a loopback server."""

import errno
import http.server
import io
import json
import socket
import tarfile
import threading
import types
import zipfile
from unittest import mock

import aiohttp
import gcsfs.core
import gcsfs.retry
import httpx2
import huggingface_hub.errors
import pytest
import requests
from etils import epath
from google.api_core import exceptions as api_exceptions
from google.auth import exceptions as auth_exceptions

from cpl_jax import bucket_errors, cli
from cpl_jax.data import decoding
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.errors import UserError, is_transient_error

pytestmark = pytest.mark.usefixtures("command_line")


class FailingHandler(http.server.BaseHTTPRequestHandler):
    """Responds with the failure in `server.failure`: an HTTP status, or a broken transfer."""

    def do_GET(self):
        failure = self.server.failure
        if failure == "disconnected":
            return
        body = json.dumps({"error": {"code": failure, "message": "test failure"}}).encode()
        self.send_response(200 if failure == "truncated" else failure)
        self.send_header("Content-Length", str(len(body) + (failure == "truncated")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), FailingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def filesystem(server, monkeypatch):
    """An anonymous client of `server` that serves all gs:// paths, and retries without delay."""
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
    monkeypatch.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=mock.AsyncMock()))
    endpoint_url = f"http://127.0.0.1:{server.server_port}"
    filesystem = gcsfs.core.GCSFileSystem(
        token="anon", endpoint_url=endpoint_url, skip_instance_cache=True
    )
    monkeypatch.setattr(gcsfs.retry.logger, "disabled", True)
    monkeypatch.setattr(epath.backend.fsspec_backend, "fs", lambda _: filesystem)
    return filesystem


def run_failing_command(monkeypatch, function):
    """Returns the exit code of a command that calls `function`."""
    monkeypatch.setattr("cpl_jax.cli.train._run", lambda *_: function())
    return cli.main(["train", "--config=demo"])


def chain_errors(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("failure", "expected_code"),
    [
        *((failure, 75) for failure in (408, 429, 500, 502, 503, 504, "truncated", "disconnected")),
        *((status, 1) for status in (400, 401, 403, 404)),
    ],
)
def test_exit_code_of_bucket_failure(
    server, filesystem, monkeypatch, capsys, failure, expected_code
):
    server.failure = failure
    assert run_failing_command(monkeypatch, lambda: filesystem.cat_file("b/o")) == expected_code
    [message] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error:")]
    assert ("transient network or storage failure" in message) == (expected_code == 75)


@pytest.mark.parametrize(
    ("status", "expected_type"), [(502, requests.exceptions.ProxyError), (404, UnreadableFileError)]
)
def test_only_permanent_failure_marks_file_as_bad(server, filesystem, status, expected_type):
    server.failure = status
    with pytest.raises(expected_type):
        decoding.read_image(epath.Path("gs://bucket/frame.png"))


@pytest.mark.parametrize(
    ("refresh_error", "expected_code"),
    [
        (auth_exceptions.TransportError("connection failed"), 75),
        (auth_exceptions.RefreshError("server_error", retryable=True), 75),
        (chain_errors(auth_exceptions.RefreshError(), auth_exceptions.TransportError()), 75),
        (auth_exceptions.RefreshError("invalid_grant"), 1),
    ],
)
def test_exit_code_of_token_refresh_failure(filesystem, monkeypatch, refresh_error, expected_code):
    expired = mock.Mock(valid=False, refresh=mock.Mock(side_effect=refresh_error))
    monkeypatch.setattr(filesystem.credentials, "credentials", expired)
    assert run_failing_command(monkeypatch, lambda: filesystem.cat_file("b/o")) == expected_code


def make_hub_error(status):
    response = httpx2.Response(status, request=httpx2.Request("GET", "http://127.0.0.1"))
    return huggingface_hub.errors.HfHubHTTPError("test failure", response=response)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (gcsfs.retry.ChecksumError(), True),
        (gcsfs.retry.HttpError({"code": "503"}), True),
        (gcsfs.retry.NonRetryableError(), False),
        (gcsfs.retry.GenerationMismatchError("b/o", 500), False),
        (OSError("bucket/run/cache/0.rows: 503"), True),
        (OSError('{    "code": 429,    "message": "slow down"  }'), True),
        (OSError('{    "code": 403,    "message": "denied"  }'), False),
        (api_exceptions.ServiceUnavailable(""), True),
        (api_exceptions.PermissionDenied(""), False),
        (requests.exceptions.ReadTimeout(), True),
        (requests.exceptions.ChunkedEncodingError(), True),
        (aiohttp.InvalidURL("url"), False),
        (httpx2.ReadTimeout(""), True),
        (make_hub_error(502), True),
        (make_hub_error(404), False),
        (huggingface_hub.errors.OfflineModeIsEnabled(), False),
        (TimeoutError(), True),
        (socket.gaierror(socket.EAI_AGAIN, ""), True),
        (OSError(errno.ENETUNREACH, ""), True),
        (OSError(errno.ENOSPC, ""), False),
        (chain_errors(UserError(), requests.exceptions.ProxyError()), True),
        (chain_errors(UserError(), ValueError()), False),
        (ExceptionGroup("", [ValueError(), ConnectionResetError()]), True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_is_transient_error(error, expected):
    assert is_transient_error(error) is expected


def test_failed_read_is_not_reported_as_damaged_zip_file():
    file = mock.Mock(wraps=io.BytesIO(bytes(100)))
    file.read.side_effect = requests.exceptions.ProxyError()
    with pytest.raises(zipfile.BadZipFile), decoding.report_read_errors("frames.npz"):
        zipfile.ZipFile(file)


@pytest.fixture
def patched_backend(filesystem):
    with mock.patch.dict(vars(epath.backend.fsspec_backend)):
        bucket_errors.patch_epath_backend()
        yield


@pytest.mark.usefixtures("patched_backend")
def test_is_dir_raises_transient_failure(server):
    path, server.failure = epath.Path("gs://bucket/videos"), 502
    with pytest.raises(requests.exceptions.ProxyError):
        path.is_dir()
    server.failure = 404
    assert path.is_dir() is False


@pytest.mark.usefixtures("patched_backend")
@pytest.mark.parametrize("detect_format", [tarfile.is_tarfile, zipfile.is_zipfile])
def test_format_detection_raises_transient_failure(server, filesystem, detect_format):
    server.failure = 502
    filesystem.dircache["bucket"] = [{"name": "bucket/archive", "size": 1000, "type": "file"}]
    with (
        epath.Path("gs://bucket/archive").open("rb") as file,
        pytest.raises(bucket_errors.TransientReadError) as raised,
    ):
        detect_format(file)
    assert is_transient_error(raised.value)


def test_bug_is_reported_with_traceback(monkeypatch, capsys):
    assert run_failing_command(monkeypatch, lambda: 1 / 0) == 75
    assert "Traceback" in capsys.readouterr().err
