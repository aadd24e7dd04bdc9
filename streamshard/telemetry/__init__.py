"""What an operator watches: metrics for Prometheus, and spans for OpenTelemetry."""
