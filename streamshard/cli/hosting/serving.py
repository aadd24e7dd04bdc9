"""The flags of the commands that serve HTTP. The token has none, since a command line is public."""

HTTP_FLAGS = {
    "http": "Serve the HTTP API, the dashboard, the probes and the metrics here.",
    "http_auth": "Whether an address beyond loopback needs STREAMSHARD_HTTP_TOKEN. It does by default.",
    "http_hosts": "Host names under which the port is reached, with commas between them.",
}
