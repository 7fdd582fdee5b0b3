"""The errors that are meant for the user, and are shown without a traceback."""

import difflib
import errno
import re
import socket
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

CRASHED = 75
"""The exit code after which a restart may help, unlike 1. It is EX_TEMPFAIL."""

# Exception classes are named as PACKAGE.CLASS, since their packages are optional or slow to import.
_TRANSIENT_CLASSES = {
    "builtins.ConnectionError",
    "builtins.TimeoutError",
    "aiohttp.ClientError",  # Includes disconnections and truncated responses.
    "gcsfs.ChecksumError",
    "google.DataCorruption",  # A checksum mismatch in a zonal bucket.
    "google.RetryError",
    "google.TimeoutError",
    "google.TransportError",  # The token server is unreachable.
    "httpx2.TransportError",  # httpx2 is the Hugging Face Hub's client.
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",  # Includes ProxyError, which gcsfs raises for HTTP 502.
    "requests.ContentDecodingError",
    "requests.Timeout",
}
# These inherit from a transient class, but are caused by the configuration.
_CONFIGURATION_CLASSES = {
    "aiohttp.InvalidURL",
    "httpx2.UnsupportedProtocol",
    "huggingface_hub.OfflineModeIsEnabled",
}
_TRANSIENT_ERRNOS = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH}
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)}
# gcsfs reports a failure in a batch deletion as an OSError with one of these two messages.
_BATCH_DELETE_MESSAGE = re.compile(r'\{\s*"code": (\d{3}),.*|[^\s/]+/.+: (\d{3})')


class UserError(Exception):
    """Something that the user can put right. The message says what was found, where, and how."""


class NoDataError(UserError):
    """`data.path` is missing or holds no episodes, as it does once the data has been deleted."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Returns the error for a name that is not among `known`."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    guess = f" (did you mean {close[0]!r}?)" if close else ""
    return UserError(f"unknown {kind} {name!r}{guess}; choose from: {', '.join(names)}")


def look_up[Entry](kind: str, name: str, table: Mapping[str, Entry]) -> Entry:
    """Returns `table[name]`, or tells the user what the table does hold."""
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


def folded(name: str) -> str:
    """Returns what is left of a name without its letter case and the form of its accents."""
    return unicodedata.normalize("NFC", name).casefold()


def resolve(kind: str, name: str, known: Collection[str]) -> str:
    """Returns a name as `known` spells it, whatever its letter case."""
    alike = [other for other in known if folded(other) == folded(name)]
    if name not in known and len(alike) != 1:
        raise unknown(kind, name, known)
    return name if name in known else alike[0]


def some(names: Sequence[str], separator: str = ", ", most: int = 5) -> str:
    """Returns the start of a list that may be long."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def is_transient_error(error: BaseException) -> bool:
    """Returns whether `error` was caused by a network or server failure that a retry may avoid.

    The whole exception chain counts, because libraries wrap such failures: `zipfile` raises
    `BadZipFile` for a failed read, and gcsfs raises HTTP 401 for a failed token refresh.
    """
    return any(map(_is_transient_exception, _iterate_chain(error)))


def is_expected_error(error: BaseException) -> bool:
    """Returns whether `error` is reported as a message, unlike a bug, which gets a traceback."""
    return (
        isinstance(error, UserError | OSError)
        or is_transient_error(error)
        or any(map(_is_rejected_request, _iterate_chain(error)))
    )


def format_error(error: BaseException) -> str:
    """Returns the message for an expected error."""
    if isinstance(error, UserError | BrokenPipeError):  # The latter is usually from `| head`.
        return str(error)
    if cause := next(filter(_is_transient_exception, _iterate_chain(error)), None):
        # gcsfs raises its ProxyError without a message.
        details = ": ".join(filter(None, (type(cause).__name__, str(cause))))
        return f"transient network or storage failure ({details}); run the same command again"
    if isinstance(error, OSError):
        return str(error)
    return "the server rejected a request: " + "; ".join(map(str, _iterate_chain(error)))


def exit_code(error: BaseException) -> int:
    """Returns the exit code for an expected error: `CRASHED` if it is transient, and else 1."""
    return CRASHED if is_transient_error(error) else 1


def _iterate_chain(error: BaseException) -> Iterator[BaseException]:
    """Yields `error`, its causes or contexts, and the members of exception groups, once each."""
    pending, visited_ids = [error], set()
    while pending:
        if id(error := pending.pop()) in visited_ids:
            continue
        visited_ids.add(id(error))
        yield error
        if (cause := error.__cause__ or error.__context__) is not None:
            pending.append(cause)
        if isinstance(error, BaseExceptionGroup):
            pending.extend(error.exceptions)


def _is_transient_exception(error: BaseException) -> bool:
    """Classifies `error` alone, without its chain."""
    class_names = _get_class_names(error)
    if status := _get_http_status(error):
        return status in _TRANSIENT_STATUSES
    if class_names & _CONFIGURATION_CLASSES:
        return False
    if class_names & _TRANSIENT_CLASSES:
        return True
    if "google.GoogleAuthError" in class_names:
        return getattr(error, "retryable", False)
    if isinstance(error, socket.gaierror):
        return error.errno == socket.EAI_AGAIN
    return isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS


def _is_rejected_request(error: BaseException) -> bool:
    """Returns whether `error` is an HTTP error status or a failure to authenticate."""
    return bool(_get_http_status(error)) or "google.GoogleAuthError" in _get_class_names(error)


def _get_http_status(error: Any) -> int | None:
    """Returns the HTTP error status, from 400 to 599, that `error` reports, if any."""
    class_names, status = _get_class_names(error), None
    if class_names & {"gcsfs.HttpError", "google.GoogleAPICallError"}:
        status = error.code  # gcsfs copies it from the response body, where it may be a string.
    elif "aiohttp.ClientResponseError" in class_names:
        status = None if error.status == 400 else error.status  # 400 marks a malformed response.
    elif class_names & {"requests.HTTPError", "httpx2.HTTPError"}:
        status = getattr(getattr(error, "response", None), "status_code", None)
    elif type(error) is OSError and (match := _BATCH_DELETE_MESSAGE.fullmatch(str(error))):
        status = match[1] or match[2]
    return int(str(status)) if re.fullmatch(r"[45]\d\d", str(status)) else None


def _get_class_names(error: BaseException) -> set[str]:
    """Returns PACKAGE.CLASS for the class of `error` and each of its base classes."""
    return {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(error).__mro__}
