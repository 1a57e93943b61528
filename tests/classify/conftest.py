import pytest


@pytest.fixture(params=["phrases", "wine"])
def split(request):
    return request.getfixturevalue(request.param)
