"""The connections to a Valkey or Redis server. Only eagercy's errors come out, and none holds the password."""

import contextlib
import urllib.parse
from collections.abc import Callable
from typing import Any, TypeVar

from eagercy._base.extras import require
from eagercy.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)

T = TypeVar("T")

# A malformed URL is never quoted, since any part of it may be a piece of the password.
_BAD_URL = (
    "The coordinator's URL is not valid. Expected redis://[[user]:password@]host[:port][/db], the same with "
    "rediss://, or unix:///path, with only redis-py's options after '?' and special characters in the password "
    "percent-encoded"
)


class Connection:
    """A thread-safe pool of connections, and one more whose being open shows other tasks that this one is alive."""

    def __init__(self, url: str, socket_timeout: float) -> None:
        self._redis = require("redis", "redis")
        pool = None
        with contextlib.suppress(ValueError, TypeError, AttributeError, self._redis.RedisError):
            pool = self._open_pool(url, socket_timeout)
        if pool is None:
            raise InvalidArgumentError(_BAD_URL)
        options = pool.connection_kwargs
        self.address: str = options.get("path") or f"{options['host']}:{options.get('port', 6379)}"
        self.socket_timeout: float = options["socket_timeout"]
        secrets = [options.get("password"), options.get("ssl_password"), urllib.parse.urlsplit(url).password]
        secrets += [urllib.parse.quote(secret, safe="") for secret in secrets if secret]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._pool = pool
        self._client = self._redis.Redis(connection_pool=pool)
        self._presence = pool.connection_class(**options)

    def _open_pool(self, url: str, socket_timeout: float) -> Any:
        """Check the URL and build a pool from it, without connecting."""
        parts = urllib.parse.urlsplit(url)
        # An '@' after the host means that a '/', '?' or '#' in the password has cut the URL in the wrong place.
        if parts.fragment or "@" in parts.query:
            return None
        if parts.scheme != "unix" and not (parts.hostname and (parts.path.strip("/") or "0").isdigit()):
            return None
        if parts.scheme == "unix" and (not parts.path or (parts.netloc and not parts.netloc.endswith("@"))):
            return None
        options = {"socket_timeout": socket_timeout, "socket_connect_timeout": socket_timeout}
        options["max_connections"] = 2**31  # Each waiting thread holds one, and redis-py's default may be 100.
        options |= self._redis.connection.parse_url(url)
        if not 0 < options["socket_timeout"] < 1e6 or not 0 < options["socket_connect_timeout"] < 1e6:
            return None
        # Replies must have one shape, and a command sent twice could insert a key or pass a barrier twice.
        fixed = {"protocol": 2, "decode_responses": False, "retry_on_timeout": False, "retry_on_error": []}
        tls = {"ssl_check_hostname": True} if parts.scheme == "rediss" else {}  # off by default in redis-py 5
        pool = self._redis.ConnectionPool(**(tls | options | fixed))
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
        return pool

    def script(self, source: str) -> Callable[[list[bytes], list[Any]], Any]:
        """A function that runs the Lua `source` on the server, given its keys and arguments."""
        script = self._client.register_script(source)
        return lambda keys, args: self._guard(lambda: script(keys, args))

    def get(self, key: bytes) -> bytes | None:
        """Read a plain key."""
        value: bytes | None = self._guard(lambda: self._client.get(key))
        return value

    def wait_for_event(self, stream: bytes, cursor: bytes, seconds: float) -> None:
        """Block until `stream` has an entry after `cursor`, or for about `seconds`."""
        block = max(1, round(seconds * 1000))  # 0 would block for ever
        self._guard(lambda: self._client.xread({stream: cursor}, count=1, block=block))

    def show_presence(self, channel: bytes) -> None:
        """Subscribe to `channel`. Calling again keeps the connection from idling out, or reopens it."""

        def subscribe() -> None:
            self._presence.send_command("SUBSCRIBE", channel)
            self._presence.read_response()

        self._guard(subscribe)

    def end_presence(self) -> None:
        """Close the connection that `show_presence` opened. Only one thread at a time may call the two."""
        self._presence.disconnect()

    def disconnect(self) -> None:
        """Close the pooled connections that no thread is using."""
        self._pool.disconnect(inuse_connections=False)

    def redact(self, text: str) -> str:
        """Take the URL's passwords out of `text`."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _guard(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except (self._redis.RedisError, OSError) as cause:
            error = self._translate(cause)
        # Raised out here so that the library's exception, which may quote the password, is not even its context.
        raise error

    def _translate(self, cause: Exception) -> OpError:
        kinds = self._redis.exceptions
        # A server that does not know a command, such as AUTH, echoes the start of its arguments.
        detail = self.redact(str(cause).partition(", with args beginning")[0])
        server = f"The coordination server at {self.address}"
        if isinstance(cause, kinds.AuthenticationError | kinds.AuthenticationWrongNumberOfArgsError):
            return UnauthenticatedError(f"{server} refused the credentials: {detail}")
        if isinstance(cause, kinds.NoPermissionError):
            return PermissionDeniedError(f"{server} denied access: {detail}")
        if isinstance(cause, kinds.OutOfMemoryError):
            return ResourceExhaustedError(f"{server} is out of memory: {detail}")
        if isinstance(cause, kinds.ResponseError):
            return FailedPreconditionError(f"{server} refused a command: {detail}")
        return UnavailableError(f"{server} is unavailable: {detail}")
