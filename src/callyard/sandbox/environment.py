"""The variables that a tool sees, besides those that its toolbox declares."""

import os
import sys

from callyard.sandbox.policy import Sandbox

# Nothing listens here: the supervisor answers a connection to this address with one to the proxy.
PROXY_ADDRESS = ("127.0.0.99", 3128)

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "PYTHONHOME", *CERTIFICATE_VARIABLES)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
# These libraries reserve memory for a thread on every core, which would use up max_memory_mb.
_THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def unconfined_environment() -> dict[str, str]:
    """All of the worker's variables except its own settings, which hold the broker's password."""
    return {name: value for name, value in os.environ.items() if not name.startswith("CALLYARD_")}


def confined_environment(sandbox: Sandbox, scratch: str) -> dict[str, str]:
    env = {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "USER": "callyard",  # getpass.getuser would otherwise need /etc/passwd
        "PYTHONDONTWRITEBYTECODE": "1",
        **scratch_variables(scratch),
        **dict.fromkeys(_THREAD_COUNTS, "1"),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
    }
    if sandbox.subprocess:
        env["GIT_CONFIG_NOSYSTEM"] = "1"  # git stops if it cannot read /etc/gitconfig, which may hold tokens
    if sandbox.proxied:
        env |= dict.fromkeys(_PROXY_VARIABLES, "http://{}:{}".format(*PROXY_ADDRESS))
    if sandbox.tcp_ports and not sandbox.unrestricted:
        env["RES_OPTIONS"] = "use-vc"  # names are looked up over TCP, so that UDP can stay closed
    return env


def scratch_variables(scratch: str) -> dict[str, str]:
    return {"TMPDIR": scratch, "HOME": scratch}
