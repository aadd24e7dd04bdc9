"""Turns one client's logs and error events into few, clear lines, and remembers what last went wrong."""

import logging
import re
import threading
from collections.abc import Callable

from confluent_kafka import KafkaError

from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError, StreamshardError, Unavailable

log = logging.getLogger("streamshard.kafka")

_REPEAT_AFTER_S = 30.0
_RECENT_S = 35.0
"""A little longer than librdkafka holds back an error that repeats."""

_HANG_UP = re.compile(r"Disconnected|transport failure|Timed out|reset by peer|unexpected eof")
"""A broker that dies in the middle of a handshake has not refused it."""

_CALLBACK_FAILED = "OAuth callback raised exception"
_ENDPOINT_STATUS = re.compile(r"Failed to retrieve OIDC token .*\((-?\d+)\)$", re.DOTALL)
_ENDPOINT_REFUSALS = ("400", "401", "403")

_AWAY = (
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._SSL,
    KafkaError._AUTHENTICATION,
)

_clock = SystemClock()
_warned_at_s: dict[str, float] = {}
_warned_lock = threading.Lock()


def warn(subject: str, text: str) -> None:
    """Logs once in a while for each subject, however many of the process's clients run into it."""
    now_s = _clock.monotonic_s()
    with _warned_lock:
        for old in [name for name, at_s in _warned_at_s.items() if now_s - at_s > _REPEAT_AFTER_S]:
            del _warned_at_s[old]
        if subject in _warned_at_s:
            return
        _warned_at_s[subject] = now_s
    log.warning("%s", text)


class Monitor:
    """librdkafka calls it from inside whichever call serves the client's events."""

    def __init__(self, brokers: str, scrub: Callable[[str], str]) -> None:
        self._brokers = brokers
        self._scrub = scrub
        self._cause = ""
        self._cause_at_s = 0.0
        self._refusal = ""
        self._refusal_at_s = 0.0
        self.lacked_token = False
        """The source of tokens was away. From then on a refused login may be due to a token that ran out."""
        self.is_quiet = False
        """Set while the caller reports connection failures itself."""
        self.all_down = False
        self.coordinator_breaks = 0
        """How often the connection to the transaction coordinator failed or timed out."""
        self.denied_topics: set[str] = set()

    def log(self, level: int, _format: str, facility: str, client: str, text: str) -> None:
        """The part of `logging.Logger` that confluent-kafka uses."""
        text = self._scrub(text)
        if level > logging.DEBUG:
            self._note(facility, text)
        # The others reach the caller as errors, or `on_error` as events.
        if level >= logging.WARNING and facility in (
            "CONFWARN",
            "MAXPOLL",
            "SESSTMOUT",
            "OAUTHBEARER",
            "OIDC",
        ):
            warn(f"{self._brokers} {facility}", f"Kafka client: {_plain(text)}")
        else:
            log.debug("%s [%s] %s", facility, client, text)

    def on_error(self, error: KafkaError) -> None:
        code, text = error.code(), _plain(self._scrub(error.str()))
        self.lacked_token |= _CALLBACK_FAILED in text
        if code == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        elif code == KafkaError._AUTHENTICATION and self.lacked_token:
            self._cause, self._cause_at_s = text, _clock.monotonic_s()
            if not self.is_quiet:
                warn(f"{self._brokers} token", f"The Kafka login waits for a token ({text}).")
        elif code == KafkaError._AUTHENTICATION and not _HANG_UP.search(text):
            self._refuse(f"Kafka at {self._brokers} refused the login: {text}. Check the sasl.* properties.")
        elif (code == KafkaError._SSL and not _HANG_UP.search(text)) or "SSL alert number" in text:
            self._refuse(
                f"The TLS handshake with Kafka at {self._brokers} failed: {text}. "
                "Check security.protocol and the ssl.* properties."
            )
        elif code in _AWAY:
            self._cause, self._cause_at_s = text, _clock.monotonic_s()
            if not self.is_quiet:
                warn(self._brokers, f"A broker of {self._brokers} is away ({text}). Waiting for it.")
        else:
            log.debug("%s: %s", error.name(), text)

    @property
    def refusal(self) -> ConfigurationError | None:
        """A recent failure to log in or to agree on TLS."""
        if self._refusal and _clock.monotonic_s() - self._refusal_at_s < _RECENT_S:
            return ConfigurationError(self._refusal)
        return None

    @property
    def cause(self) -> str:
        """Why a connection failed lately, if one did."""
        return self._cause if _clock.monotonic_s() - self._cause_at_s < _RECENT_S else ""

    def timed_out(self, doing: str) -> StreamshardError:
        cause = f" ({self.cause})" if self.cause else ""
        return self.refusal or Unavailable(
            f"Could not {doing}: Kafka at {self._brokers} did not answer in time{cause}."
        )

    def _refuse(self, text: str) -> None:
        self._refusal, self._refusal_at_s = text, _clock.monotonic_s()
        if not self.is_quiet:
            warn(f"{self._brokers} refusal", text)

    def _note(self, facility: str, text: str) -> None:
        if facility in ("FAIL", "REQTMOUT") and "TxnCoordinator" in text:
            self.coordinator_breaks += 1
        if facility == "OIDC" and (status := _ENDPOINT_STATUS.search(text)):
            self.lacked_token = status[1] not in _ENDPOINT_REFUSALS
        if facility == "FAIL":
            self._cause, self._cause_at_s = _plain(text), _clock.monotonic_s()
        if denied := re.search(r'partition "([^"]+)".*Topic authorization failed', text):
            self.denied_topics.add(denied[1])


def _plain(text: str) -> str:
    """Without librdkafka's thread names, connection names and timings."""
    text = re.sub(r"^(\[thrd:[^\]]*\]: )?(\S+/(bootstrap|-?\d+): |\w+Coordinator(/\d+)?: )*", "", text)
    return re.sub(r" \(after \d+ms in state .*\)$", "", text).rstrip(". ")
