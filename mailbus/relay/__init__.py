"""Mail between machines, over NATS JetStream. Only `link` imports nats."""
