"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300


class Metrics:
    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("clinfer_requests", "Requests; 499 if the client left first", ["status"], registry=own)
        self.tokens = Counter("clinfer_tokens", "Tokens: prompt, cached or generated", ["model", "kind"], registry=own)
        self.replies = Gauge("clinfer_replies", "Replies: running or waiting", ["model", "state"], registry=own)
        self.first_token = Histogram(
            "clinfer_time_to_first_token_seconds", "With the wait", ["model"], registry=own, buckets=_SECONDS
        )
