"""Mail between machines, over NATS JetStream. Only `connection` imports nats."""
