"""Files on a tenant's volume, and the library that puts an unmodified program's files there."""
