from tests.support.client_configs import own_home  # noqa: F401
