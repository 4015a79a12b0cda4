"""SIGKILL at each stage of a turn. bench/kills.py does the same two hundred times."""

import random

import pytest
from fixtures.ordeal import CRAMPED, MOMENTS, killed_turn, lost_originals
from support import BOUND, UNBOUND, Agent


@pytest.mark.parametrize(("model", "address"), [(BOUND, "sqlite"), (UNBOUND, "postgresql")], indirect=["address"])
async def test_a_kill_loses_no_original_and_no_reasoning(serve, provider, model, address):
    agent, rng = Agent(await serve(store=address, **CRAMPED), provider, model), random.Random(1)
    await agent.work(11)
    for moment in MOMENTS:
        await killed_turn(agent, rng, moment)
    hidden, lost = await lost_originals(agent)
    assert hidden and (lost, provider.rejected, provider.reasoning_lost) == ([], [], 0)
