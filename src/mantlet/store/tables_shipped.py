"""The table of what has been copied to S3."""

SHIPPED: tuple[str, ...] = ()
