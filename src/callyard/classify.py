"""Turns a tool's exception into a failure: whether it is passing, and what the model is told.

Libraries' exceptions are known by package and class name, so none of those libraries is imported.
"""

import errno
import math
import re
import time
from collections.abc import Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from callyard.errors import ErrorType, ToolError
from callyard.exception_text import describe, text_of
from callyard.refusals import shorten
from callyard.results import Failure

_LONGEST_TOOL_ERROR = 100_000
_SAME_NAMES = {
    "httpx2": "httpx",
    "httpcore": "httpx",
    "httpcore2": "httpx",
    "anthropic": "openai",
    "psycopg2": "psycopg",
    "MySQLdb": "pymysql",
}

# The most specific class of an exception that is listed here decides.
_CLASSES: dict[ErrorType, str] = {
    "timeout": """
        builtins.TimeoutError subprocess.TimeoutExpired httpx.TimeoutException requests.Timeout
        requests.ConnectTimeout urllib3.TimeoutError aiohttp.ServerTimeoutError openai.APITimeoutError
    """,
    "network_error": """
        builtins.ConnectionError socket.gaierror socket.herror ssl.SSLEOFError ssl.SSLZeroReturnError
        http.IncompleteRead http.BadStatusLine asyncio.IncompleteReadError urllib.ContentTooShortError
        smtplib.SMTPServerDisconnected httpx.NetworkError httpx.RemoteProtocolError httpx.ProxyError
        requests.ConnectionError requests.ChunkedEncodingError urllib3.NewConnectionError
        urllib3.ProtocolError aiohttp.ClientConnectionError aiohttp.ClientPayloadError
        openai.APIConnectionError
    """,
    "database_connection": """
        sqlalchemy.TimeoutError sqlalchemy.DisconnectionError redis.ConnectionError redis.TimeoutError
        pymongo.ConnectionFailure
    """,
    "execution": """
        aiohttp.ClientConnectorCertificateError aiohttp.ServerFingerprintMismatch redis.AuthenticationError
        redis.AuthorizationError
    """,
}
_TYPES = {name: type for type, names in _CLASSES.items() for name in names.split()}
_HTTP_ERRORS = {
    "httpx.HTTPStatusError",
    "requests.HTTPError",
    "urllib.HTTPError",
    "aiohttp.ClientResponseError",
    "openai.APIStatusError",
}
_NETWORK_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTDOWN, errno.EHOSTUNREACH}

_SQLSTATES: dict[ErrorType, tuple[str, ...]] = {
    "database_connection": ("08", "53300", "57P01", "57P02", "57P03", "57P05"),
    "temporary_unavailable": ("40001", "40P01", "55P03"),  # serialization failure, deadlock, lock not free
    "timeout": ("57014",),
}
_MYSQL_CODES: dict[ErrorType, tuple[int, ...]] = {
    "database_connection": (0, 1040, 1053, 2002, 2003, 2006, 2013, 2055, 4031),
    "temporary_unavailable": (1205, 1213),  # lock wait, deadlock
    "timeout": (3024,),
}
# libpq gives no SQLSTATE while it connects, so only the words tell a wrong login from a server that is down.
_LOGIN_REFUSED = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied|certificate"
)

_OPENINGS: dict[ErrorType, str] = {
    "network_error": "The tool could not reach a service that it needs. ",
    "timeout": "Something that the tool waited for did not answer in time. ",
    "database_connection": "The tool could not reach its database. ",
}


def classify(error: BaseException, autoretry_for: tuple[type[BaseException], ...] = ()) -> Failure:
    """The failure that a tool's exception stands for."""
    if isinstance(error, ToolError):
        # A subclass may not have called ToolError.__init__.
        message = shorten(getattr(error, "message", None) or text_of(error), _LONGEST_TOOL_ERROR)
        retry_after = _seconds(getattr(error, "retry_after", None))
        return Failure.of(getattr(error, "type", "execution"), message, retry_after=retry_after)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return Failure.of("resource_limit", "The tool ran out of memory. Ask for less in one call.")
    if isinstance(error, BaseExceptionGroup):
        failures = [classify(each, autoretry_for) for each in error.exceptions]
        failure = next((each for each in failures if not each.retryable), failures[0])
    else:
        failure = _http_failure(error) or _failure(error)
    if not failure.retryable and isinstance(error, autoretry_for):
        return Failure.of("temporary_unavailable", failure.message, retry_after=failure.retry_after)
    return failure


def _names(error: BaseException) -> list[str]:
    """Each class of an exception as `package.Class`, the most specific first."""
    classes = [(str(cls.__module__).partition(".")[0], cls.__name__) for cls in type(error).__mro__]
    return [f"{_SAME_NAMES.get(package, package)}.{name}" for package, name in classes]


def _http_failure(error: BaseException) -> Failure | None:
    if _HTTP_ERRORS.isdisjoint(_names(error)):
        return None
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if not isinstance(status, int) or status < 300:
        return None
    type: ErrorType = "server_error" if status >= 500 else "execution"
    if status in (408, 429):
        type = "timeout" if status == 408 else "rate_limit"
    phrase = next((f" {each.phrase}" for each in HTTPStatus if each == status), "")
    headers = getattr(response, "headers", None) or {}
    retry_after = _retry_after(headers.get("Retry-After") or headers.get("retry-after"))
    message = f"A service that the tool called answered HTTP {status}{phrase}."
    return Failure.of(type, message, retry_after=retry_after)


def _retry_after(header: Any) -> float | None:
    if (seconds := _seconds(header)) is not None:
        return seconds
    try:
        date = parsedate_to_datetime(header)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except (TypeError, ValueError, OverflowError):
        return None


def _seconds(value: Any) -> float | None:
    try:
        seconds = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return max(0.0, seconds) if math.isfinite(seconds) else None


def _failure(error: BaseException) -> Failure:
    names = _names(error)
    if "sqlalchemy.StatementError" in names and isinstance(inner := getattr(error, "orig", None), Exception):
        # The driver's exception decides. SQLAlchemy's own text adds the statement and its parameters.
        lost = getattr(error, "connection_invalidated", False)
        type = "database_connection" if lost else _type(inner)
        type = "database_connection" if type == "network_error" else type
        return Failure.of(type, _OPENINGS.get(type, "") + describe(inner))
    if "urllib.URLError" in names or "urllib3.MaxRetryError" in names:
        reason = getattr(error, "reason", None)
        error = reason if isinstance(reason, BaseException) else error
    type = _type(error)
    if type == "network_error":
        causes = list(_causes(error))
        if refusal := next(filter(_is_tls_refusal, causes), None):
            return Failure.of("execution", f"The tool could not make a secure connection. {describe(refusal)}")
        error = next((each for each in reversed(causes) if _type(each) == type and text_of(each)), error)
    return Failure.of(type, _OPENINGS.get(type, "") + describe(error))


def _type(error: BaseException) -> ErrorType:
    names = _names(error)
    packages = {name.partition(".")[0] for name in names}
    if packages & {"psycopg", "asyncpg"}:
        return _postgres_type(error, names)
    if "pymysql.OperationalError" in names or "pymysql.InterfaceError" in names:
        code = error.args[0] if error.args else None
        return next((type for type, codes in _MYSQL_CODES.items() if code in codes), "execution")
    if "sqlite3.OperationalError" in names:
        locked = re.match(r"database (\w+ )?is (locked|busy)", text_of(error))
        return "temporary_unavailable" if locked else "execution"
    if listed := next((_TYPES[name] for name in names if name in _TYPES), None):
        return listed
    # asyncio has no errno to give when each of a host's addresses fails.
    if isinstance(error, OSError) and (error.errno in _NETWORK_ERRNOS or "Connect call failed" in text_of(error)):
        return "network_error"
    return "execution"


def _postgres_type(error: BaseException, names: list[str]) -> ErrorType:
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return next((type for type, starts in _SQLSTATES.items() if state.startswith(starts)), "execution")
    if "psycopg.OperationalError" in names:
        return "execution" if _LOGIN_REFUSED.search(text_of(error)) else "database_connection"
    closed = re.search(r"connection (is|already|was|has been) (closed|lost)", text_of(error))
    return "database_connection" if closed else "execution"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An exception and those it wraps. httpcore re-raises `from None`, so a hidden context counts too."""
    for _ in range(16):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _is_tls_refusal(error: BaseException) -> bool:
    """A bad certificate or a failed handshake, which is the same on every try. A cut connection is not."""
    return _names(error)[0] in ("ssl.SSLCertVerificationError", "ssl.SSLError", "urllib3.CertificateError")
