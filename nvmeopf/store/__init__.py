"""What the cluster should be, in SQLite or PostgreSQL."""
