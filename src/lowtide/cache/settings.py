"""The settings of the components that work on the provider's cache."""

from typing import Annotated

from msgspec import Meta

from lowtide.core.settings import Section


class KeepAliveSettings(Section, frozen=True):
    max_pings: Annotated[int, Meta(ge=0, le=1000, description="The most pings in one idle spell.")] = 24
    thread_usd: Annotated[float, Meta(ge=0, description="The most that pings may cost in one thread's life.")] = 5.0
    daily_usd: Annotated[float, Meta(ge=0, description="The most that a tenant's pings may cost in 24 hours.")] = 10.0
    max_loss: Annotated[
        float, Meta(ge=0, description="The share by which pings on a long shot may leave a thread dearer than direct.")
    ] = 0.02
    subscriptions: Annotated[
        bool, Meta(description="Ping on a subscription login too, where it spends the plan's allowance.")
    ] = False


class LifetimeSettings(Section, frozen=True):
    thread_usd: Annotated[
        float, Meta(ge=0, description="The most that the dearer writes may cost in one thread's life.")
    ] = 5.0
    daily_usd: Annotated[float, Meta(ge=0, description="The most that a tenant's dearer writes may cost in a day.")] = (
        10.0
    )


class InjectSettings(Section, frozen=True):
    max_late: Annotated[
        int, Meta(ge=1, description="Stop adding breakpoints while this many requests in a row have come too late.")
    ] = 2


class SplitSettings(Section, frozen=True):
    min_chars: Annotated[
        int, Meta(ge=1, description="The shortest stable start of a system prompt that is worth its own cache entry.")
    ] = 4000
