import pytest
from library.sdks import seeker

from lowtide import Lowtide
from lowtide.simulator import Provider


@pytest.fixture
def provider(clock):
    """On a thread of its own, so that a sync client may block the test's loop."""
    provider = Provider(seeker, clock.now)
    with provider.serve_in_thread() as provider.url:
        yield provider


@pytest.fixture
def tide(clock, monkeypatch):
    monkeypatch.setattr("lowtide.library.host.WallClock", lambda: clock)
    with Lowtide() as tide:
        yield tide
