"""Logins whose token comes from Python: the user's `oauth_cb`, and the IAM of Amazon MSK."""

import importlib
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.credentials import CALLBACK, METADATA_LOGIN, MSK_IAM

_CONFIG = "sasl.oauthbearer.config"
_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.(?:amazonaws\.com|api\.aws)")
_LATEST_S = 1e11
"""A later expiry is in milliseconds."""

_clock = SystemClock()


class Tokens:
    """One token for all the clients of a connection. Safe across threads."""

    def __init__(self, fetch: Callable[[str | None], Any], config: str | None) -> None:
        self._fetch = fetch
        self._config = config
        self._lock = threading.Lock()
        self._token: tuple[Any, ...] = ("", 0.0)
        self._renew_at_s = 0.0

    def __call__(self, _: str | None = None) -> tuple[Any, ...]:
        """Renews it halfway through its life. While that fails, the old one serves until it expires."""
        with self._lock:
            now_s = _clock.now_ms() / 1000
            if now_s >= self._renew_at_s:
                try:
                    token = self._fetch(self._config)
                except ConfigurationError:
                    raise
                except Exception as error:
                    if now_s >= self._token[1]:
                        raise Unavailable(f"There is no token: {type(error).__name__}: {error}") from None
                else:
                    self._token = _checked(token, now_s)
                    self._renew_at_s = (now_s + self._token[1]) / 2
            return self._token


def with_login(brokers: str, properties: Mapping[str, Any]) -> dict[str, Any]:
    """The properties as librdkafka takes them. Each has its canonical name."""
    given = dict(properties)
    if str(given.get("sasl.mechanism")).upper() == MSK_IAM:
        if CALLBACK in given:
            raise ConfigurationError(f"Give sasl.mechanism={MSK_IAM} or {CALLBACK}, and not both.")
        given |= {"sasl.mechanism": "OAUTHBEARER", CALLBACK: _msk_signer(brokers, given.pop(_CONFIG, ""))}
    if CALLBACK in given:
        given[CALLBACK] = Tokens(_function(given[CALLBACK]), given.get(_CONFIG))
    elif given.get(METADATA_LOGIN) != "aws_iam":
        return given
    given = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", **given}
    if given["sasl.mechanism"] != "OAUTHBEARER" or "SASL" not in str(given["security.protocol"]).upper():
        raise ConfigurationError(
            "A login with a token needs sasl.mechanism=OAUTHBEARER and security.protocol=SASL_SSL or "
            "SASL_PLAINTEXT. Set those, or leave them out."
        )
    return given


def _function(given: object) -> Callable[[str | None], Any]:
    if isinstance(given, str):
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigurationError(
                f"The Kafka property {CALLBACK} must name a function, as module:function. {error}"
            ) from None
    if not callable(given):
        raise ConfigurationError(f"The Kafka property {CALLBACK} is no function.")
    return given


def _checked(token: object, now_s: float) -> tuple[Any, ...]:
    match token:
        case (str() as text, int() | float() as end_s, *rest) if now_s < end_s < _LATEST_S and len(rest) <= 2:
            return (text, float(end_s), *rest)
    raise ConfigurationError(
        f"{CALLBACK} must return (token, expiry) or (token, expiry, principal, extensions). "
        "The expiry is a time to come, in seconds since 1970."
    )


def _msk_signer(brokers: str, config: str) -> Callable[[str | None], tuple[str, float]]:
    """With AWS's default chain of credentials."""
    named = re.fullmatch(r"region=([a-z0-9-]+)", config) if config else _MSK_HOST.search(brokers)
    from_variables = None if config else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not (region := named[1] if named else from_variables):
        raise ConfigurationError(f"{MSK_IAM} needs the AWS region. Give it as {_CONFIG}=region=eu-west-1.")
    try:
        signer = importlib.import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
    except ImportError:
        raise ConfigurationError(f'{MSK_IAM} needs an extra: pip install "streamshard[msk]".') from None

    def sign(_: str | None) -> tuple[str, float]:
        token, expiry_ms = signer.generate_auth_token(region)
        return token, expiry_ms / 1000

    return sign
