import shutil
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from eagercy import errors
from tests.distribute.harness import LONG, need, until

PASSWORD = "hunter/2@s3cret#?%"
QUOTED = quote(PASSWORD, safe="")


def refusal(join, url, kind):
    """The error from connecting to `url`, which must hold no part of the password."""
    with pytest.raises(kind) as caught:
        join(0, 1, url=url)
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    shown = repr(error) + "".join(traceback.format_exception(error))
    assert "hunter" not in shown
    assert "s3cret" not in shown
    return str(error)


def test_a_password_is_used_and_never_shown(own_server, join):
    server = own_server(password=PASSWORD)
    address = f"127.0.0.1:{server.port}"
    urls = [f"redis://:{QUOTED}@{address}/1", f"{server.url}?password={QUOTED}", f"unix://:{QUOTED}@{server.socket}"]
    for url in urls:
        with join(0, 1, url=url) as task:
            task.report_error(RuntimeError(f"cannot use {url} or {PASSWORD}"))
            assert "cannot use" in str(task.task_states())
            assert "hunter" not in f"{task!r} {task.task_states()}"
    refusal(join, server.url, errors.UnauthenticatedError)
    refusal(join, f"redis://:{QUOTED}x@{address}", errors.UnauthenticatedError)
    server.kill()
    assert address in refusal(join, urls[0], errors.UnavailableError)


def test_a_server_that_echoes_the_password(own_server, join):
    server = own_server("--rename-command", "AUTH", "")
    url = f"redis://:{QUOTED * 20}@127.0.0.1:{server.port}"
    assert "AUTH" in refusal(join, url, errors.OpError)


@pytest.mark.parametrize(
    "template",
    [
        "http://:hunter@{address}",
        "redis://:hunter/s3cret@{address}",
        "redis://{address}/s3cret@{address}",
        "redis://{address}?s3cret@{address}",
        "redis://{address}#s3cret@{address}",
        "redis://:[hunter]\u2100@{address}",
        "redis://127.0.0.1:hunter",
        "redis://{address}?password=hunter&s3cret=1",
        "redis://:hunter@{address}?socket_timeout=0",
        "unix://:hunter/s3cret@{socket}",
    ],
)
def test_a_malformed_url_is_not_quoted(server, join, template):
    url = template.format(address=f"127.0.0.1:{server.port}", socket=server.socket)
    assert "percent-encoded" in refusal(join, url, errors.InvalidArgumentError)


def test_options_that_change_replies_are_overridden(server, join):
    task = join(0, 1, url=f"{server.url}?decode_responses=True&protocol=3")
    task.insert("key", b"\xff")
    assert task.get("key") == b"\xff"


def test_a_user_needs_only_our_keys_and_channels(own_server, join):
    server = own_server()
    rules = ["on", f">{PASSWORD}", "+@all", "-@dangerous", "~eagercy:*"]
    server.admin.execute_command("ACL", "SETUSER", "worker", *rules)
    url = f"redis://worker:{QUOTED}@127.0.0.1:{server.port}"
    assert "channel" in refusal(join, url, errors.PermissionDeniedError)
    server.admin.execute_command("ACL", "SETUSER", "worker", "&eagercy:*")
    first, second = join(0, 2, url=url), join(1, 2, url=url)
    first.insert("key", "value")
    assert second.get("key") == "value"


def test_a_full_server(own_server, join):
    server = own_server()
    task = join(0, 1, url=server.url)
    server.admin.config_set("maxmemory", 1)
    with pytest.raises(errors.ResourceExhaustedError, match="out of memory"):
        task.insert("key", "value")


def test_tls_checks_the_certificate_and_its_name(own_server, join, tmp_path):
    openssl = need(shutil.which("openssl"), "no openssl to make a certificate with")

    def start(address):
        key, cert = tmp_path / f"{address}.key", tmp_path / f"{address}.crt"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test -addext"
        command = [openssl, *request.split(), f"subjectAltName={address}", "-keyout", key, "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
        options = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
        return f"rediss://:{QUOTED}@127.0.0.1:{own_server(*options, tls=True, password=PASSWORD).port}", cert

    url, cert = start("IP:127.0.0.1")
    with join(0, 1, url=f"{url}?ssl_ca_certs={cert}") as task:
        task.insert("key", "value")
        assert task.get("key") == "value"
    assert "certificate verify failed" in refusal(join, url, errors.UnavailableError)
    url, cert = start("DNS:other.invalid")
    assert "mismatch" in refusal(join, f"{url}?ssl_ca_certs={cert}", errors.UnavailableError)


def test_many_threads_may_wait(server, join):
    waiter, writer = join(0, 2), join(1, 2)
    with ThreadPoolExecutor(120) as pool:
        waits = [pool.submit(waiter.get, "key", LONG) for _ in range(120)]
        until(lambda: server.admin.info("clients")["connected_clients"] > 120 or any(each.done() for each in waits))
        writer.insert("key", "value")
    assert {each.result() for each in waits} == {"value"}
