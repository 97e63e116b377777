from tests.support.transforms import transforms  # noqa: F401
