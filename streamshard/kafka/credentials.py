"""The Kafka properties that name a login, and those whose values must never be shown."""

import re
from collections.abc import Mapping

HIDDEN = "********"
CALLBACK = "oauth_cb"
METADATA_LOGIN = "sasl.oauthbearer.metadata.authentication.type"
MSK_IAM = "AWS_MSK_IAM"

_SECRET = re.compile(
    r"password|passphrase|secret|jaas|credential|user\.info|token$|key\.pem|^ssl[._]key$"
    r"|oauthbearer\.(config|extensions)"
)


def is_secret(name: str) -> bool:
    return _SECRET.search(name.lower()) is not None


def redact(properties: Mapping[str, str]) -> dict[str, str]:
    """A copy that is fit to print."""
    return {name: HIDDEN if is_secret(name) else value for name, value in properties.items()}
