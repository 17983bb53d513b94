"""The Hub, the cache, and users' small files."""
